"""Reports how a job's imports matched its examinees."""

from contextlib import suppress
from itertools import chain

import numpy as np

from examlens.analysis.data.imports import ImportStatus, SourceRemainder
from examlens.analysis.data.scores import IMPORT_STATUS
from examlens.core.errors import NotFoundError
from examlens.core.limits import MAX_LISTED
from examlens.core.principal import SYSTEM, Principal
from examlens.schemas.imports.reports import ImportReport
from examlens.services.results import load_succeeded_job
from examlens.storage.database import Database
from examlens.storage.repositories.datasets import load_dataset
from examlens.storage.repositories.results import TOTALS, load_findings
from examlens.storage.repositories.scores import load_scores


def list_import_reports(
    database: Database, principal: Principal, job_id: str
) -> list[ImportReport]:
    job = load_succeeded_job(database, principal, job_id)
    if not job.settings.imports:
        return []
    exam = load_dataset(database, principal, job.dataset_id, job.revision)
    totals = load_scores(database, job.id, TOTALS, 0, exam.contents.examinee_count)
    remainders = load_findings(database, job.id).source_remainders
    examinee_ids, reports = list(chain.from_iterable(exam.iter_examinee_ids())), []
    for name, settings in job.settings.imports.items():
        statuses = totals[IMPORT_STATUS + name]
        unmatched = np.flatnonzero(statuses == ImportStatus.UNMATCHED)
        source_count, source_ids = 0, list[str]()
        if settings.source:
            dataset_id = settings.source.dataset_ids[0]
            source_count, source_ids = _resolve_remainder(database, dataset_id, remainders[name])
        reports.append(
            ImportReport(
                **dict(settings),
                name=name,
                matched_count=np.count_nonzero(statuses != ImportStatus.ERASED) - len(unmatched),
                unmatched_count=len(unmatched),
                unmatched_ids=[examinee_ids[index] for index in unmatched[:MAX_LISTED]],
                source_unmatched_count=source_count,
                source_unmatched_ids=source_ids,
            )
        )
    return reports


def _resolve_remainder(
    database: Database, dataset_id: str, remainder: SourceRemainder
) -> tuple[int, list[str]]:
    """Return the count and the ids, without examinees who have been erased from the source."""
    with suppress(NotFoundError):
        ids = list(
            chain.from_iterable(load_dataset(database, SYSTEM, dataset_id).iter_examinee_ids())
        )
        listed_ids = [ids[index] for index in remainder.examinee_indices if ids[index]]
        return remainder.count - len(remainder.examinee_indices) + len(listed_ids), listed_ids
    return remainder.count, []
