"""Resolves a job's imports to the results that they read, and loads those columns."""

from itertools import chain

import numpy as np

from examlens.analysis.data.columns import get_rule_columns
from examlens.analysis.data.imports import ImportStatus, SourceColumn
from examlens.analysis.data.scores import (
    COMPOSITE,
    IMPORT,
    IMPORT_STATUS,
    TOPIC,
    Scores,
    get_present_mask,
)
from examlens.analysis.grading.comparability import Administration
from examlens.core.errors import NotFoundError, build_field_error
from examlens.core.principal import SYSTEM, Principal
from examlens.schemas.imports.settings import Import, ImportSource
from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.release_rules import expand_composites
from examlens.storage.database import Database
from examlens.storage.publications import reading
from examlens.storage.repositories import results
from examlens.storage.repositories.datasets import StoredExam, load_dataset
from examlens.storage.repositories.jobs import load_job
from examlens.storage.repositories.scores import load_scores

_DEFAULT_COLUMN = "score"


def resolve_imports(
    database: Database, principal: Principal, exam: StoredExam, settings: AnalysisSettings
) -> AnalysisSettings:
    """Authorize each import, and pin its `source`, so that no later amendment changes the job."""
    imports = {}
    for name, requested in settings.imports.items():
        source = None
        if requested.job_id:
            field = f"imports.{name}.job_id"
            job = load_job(database, principal, requested.job_id)
            # Even for a key without a project: the results are readable by this project's keys.
            if job.project != exam.project:
                raise build_field_error(field, "the job must be in the same project as the dataset")
            if job.status != "succeeded":
                raise build_field_error(field, f"the job must have succeeded, but is {job.status}")
            source = _find_source(database, job.dataset_id, job.id, requested.column)
            if reason := _explain_unsound_join(database, exam, settings, source, requested.column):
                raise build_field_error(field, reason)
        imports[name] = requested.model_copy(update={"source": source})
    return settings.model_copy(update={"imports": imports})


def _find_source(
    database: Database, dataset_id: str, job_id: str, column: str | None
) -> ImportSource:
    version = reading.find_current_version(database, dataset_id)
    if version and job_id not in {
        it.job_id for it in reading.list_versions(database, version.publication_id)
    }:
        version = None
    job = load_job(database, SYSTEM, version.job_id if version else job_id)
    inputs = expand_composites([column or _DEFAULT_COLUMN], job.settings.composites)
    upstream = (it.source for name, it in job.settings.imports.items() if name in inputs)
    upstream_ids = chain.from_iterable(source.dataset_ids for source in upstream if source)
    return ImportSource(
        job_id=job.id,
        publication_id=version.publication_id if version else None,
        version=version.version if version else None,
        dataset_ids=list(dict.fromkeys([dataset_id, *upstream_ids])),
    )


def _explain_unsound_join(
    database: Database,
    exam: StoredExam,
    settings: AnalysisSettings,
    source: ImportSource,
    column: str | None,
) -> str | None:
    """Explain why `column` would give wrong results that the importing job could not detect."""
    job = load_job(database, SYSTEM, source.job_id)
    source_exam = load_dataset(database, SYSTEM, job.dataset_id, job.revision)
    if source_exam.id != exam.id:
        for label, joined in (("this dataset", exam), ("the source", source_exam)):
            if joined.reading.layout and not joined.reading.id_column:
                return f"{label} has row numbers instead of ids; upload it with an `id_column`"
    summary = results.load_summary(database, job.id)
    inputs = expand_composites([column or _DEFAULT_COLUMN], job.settings.composites)
    if "percentile" in inputs and job.settings.ranking:
        inputs = inputs - {"percentile"} | job.settings.find_rule_inputs("ranking")
    codes = {warning.code for warning in summary.warnings}
    if "unconfirmed_import" in codes and not inputs.isdisjoint(job.settings.imports):
        return "the source has the warning `unconfirmed_import`; resolve it, and import the new job"
    if not (settings.allow_different_items or job.settings.allow_different_items):
        items = list(results.load_items(database, job.id, {}).values())
        present_count = summary.examinee_count - summary.absent_count
        administration = Administration(items, summary.sections, present_count)
        if incomparable := administration.find_incomparable_columns(inputs):
            return (
                f"the source's examinees earned `{incomparable[0]}` on different items; import a "
                "scale score, or set `allow_different_items` to true"
            )
    return None


def load_source_column(database: Database, name: str, settings: Import) -> SourceColumn:
    """Load the column of an import that `resolve_imports` has authorized."""
    source = settings.source
    assert source is not None
    try:
        version = None
        if source.publication_id:
            version = reading.load_version(database, SYSTEM, source.publication_id, source.version)
        column = settings.column or _DEFAULT_COLUMN
        return _load_column(database, source.job_id, column, f"imports.{name}.column", version)
    except NotFoundError:
        message = f"the job '{source.job_id}' has been deleted"
        raise build_field_error(f"imports.{name}.job_id", message) from None


def load_imported_column(
    database: Database, job_id: str, name: str, _settings: Import
) -> SourceColumn:
    """Load the values that the job `job_id` imported, which outlive their source."""
    return _load_column(database, job_id, name, f"imports.{name}", None)


def _load_column(
    database: Database, job_id: str, column: str, field: str, version: reading.StoredVersion | None
) -> SourceColumn:
    job, summary = load_job(database, SYSTEM, job_id), results.load_summary(database, job_id)
    exam = load_dataset(database, SYSTEM, job.dataset_id, job.revision)
    count = exam.contents.examinee_count
    columns = get_rule_columns(summary.sections, summary.topics, job.settings.imports)
    columns |= {name: (None, COMPOSITE + name) for name in job.settings.composites}
    if column not in columns:
        message = f"the job has no column `{column}`; expected one of {', '.join(columns)}"
        raise build_field_error(field, message)
    section, key = columns[column]
    tables = [results.get_section_result_name(section) if section else results.TOTALS]
    if key.startswith(COMPOSITE) or (column == "percentile" and job.settings.ranking):
        tables.append(results.RELEASE)
    overlay = reading.load_overlay(database, version, 0, count) if version else {}
    scores = Scores()
    for table in tables:
        scores |= load_scores(database, job_id, table, 0, count) | overlay.get(table, {})
    if key not in scores:
        raise build_field_error(field, f"the job did not compute `{column}`")
    is_absent = np.isnan(scores[key]) if key.startswith(TOPIC) else ~get_present_mask(scores)
    statuses = np.where(is_absent, ImportStatus.ABSENT, ImportStatus.PRESENT)
    values = np.where(is_absent, np.nan, scores[key])
    if key.startswith(IMPORT):
        values, statuses = scores[key], scores[IMPORT_STATUS + column]
    # The ids are read last, so that concurrently erased scores never appear under an id.
    return SourceColumn(list(chain.from_iterable(exam.iter_examinee_ids())), values, statuses)
