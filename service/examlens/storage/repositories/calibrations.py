"""Stored calibrations. Their parameters are immutable, and contain no examinee data."""

import time
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from sqlalchemy import Connection, Select, select

from examlens.analysis.banks.scale import build_calibration
from examlens.analysis.calibration.link_precision import accumulate_link_errors
from examlens.analysis.planning.references import is_rekeyed
from examlens.core.errors import ConflictError, NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.exams.scheme import Scheme
from examlens.schemas.calibration import CalibrationDocument, SectionCalibration
from examlens.schemas.calibration_entries import CalibrationEntry, Superseded
from examlens.schemas.job_settings import AnalysisSettings
from examlens.storage.bank_tables import bank_versions
from examlens.storage.database import Database, generate_id, select_page
from examlens.storage.publications.locks import check_unpublished
from examlens.storage.repositories import audit, banks
from examlens.storage.repositories import jobs as job_repository
from examlens.storage.repositories.jobs import UNFINISHED
from examlens.storage.scope import match_scope
from examlens.storage.tables import calibrations, datasets, jobs, revisions


@cache
def select_readable(principal: Principal) -> Select[*tuple[Any, ...]]:
    """Select the ids of the calibrations that `principal` can read."""
    return select(calibrations.c.id).where(match_scope(principal, calibrations.c.project))


def _select_one(principal: Principal, calibration_id: str, *names: str) -> Select[*tuple[Any, ...]]:
    query = select_readable(principal).where(calibrations.c.id == calibration_id)
    return query.with_only_columns(*(calibrations.c[name] for name in names))


def insert_calibration(
    connection: Connection,
    document: CalibrationDocument,
    job_id: str | None = None,
    *,
    project: str | None = None,
) -> CalibrationEntry:
    """Store the calibration in the project of `job_id`, or without a job, in `project`."""
    origin: dict[str, Any] = {"project": project}
    if job_id:
        query = select(jobs.c.dataset_id, jobs.c.revision, datasets.c.project).join(datasets)
        origin = connection.execute(query.where(jobs.c.id == job_id)).one()._asdict()
    row = {
        "id": generate_id("cal"),
        "name": document.name,
        "job_id": job_id,
        "created_at": time.time(),
    }
    text = document.model_dump_json()
    connection.execute(calibrations.insert().values(document=text, **row, **origin))
    return CalibrationEntry.model_validate(row | {"project": origin["project"]})


def import_calibration(
    database: Database, principal: Principal, document: CalibrationDocument
) -> CalibrationEntry:
    with database.begin_transaction() as connection:
        entry = insert_calibration(connection, document, project=principal.project)
        audit.record_entry(
            connection,
            principal.key_name,
            "calibration_imported",
            entry.id,
            project=entry.project,
            name=entry.name,
        )
    return entry


def lock_calibration(connection: Connection, calibration_id: str) -> None:
    """Keep a calibration from being deleted until the transaction ends."""
    query = select(calibrations.c.id).where(calibrations.c.id == calibration_id)
    if not connection.execute(query.with_for_update(read=True, key_share=True)).first():
        raise _build_calibration_not_found(calibration_id)


def delete_calibration(
    database: Database, principal: Principal, calibration_id: str, reason: str | None = None
) -> None:
    """Delete a calibration, unless an unfinished job uses it. Finished jobs keep their results."""
    is_calibration = calibrations.c.id == calibration_id
    with database.begin_transaction() as connection:
        # The lock waits for a concurrent job submission, which the next query then sees.
        query = _select_one(principal, calibration_id, "dataset_id", "name", "project")
        row = connection.execute(query.with_for_update()).first()
        if row is None:
            raise _build_calibration_not_found(calibration_id)
        version = select(bank_versions.c.bank_id).where(bank_versions.c.id == calibration_id)
        if bank_id := connection.scalar(version):
            raise ConflictError(
                f"The calibration is a version of bank '{bank_id}', and is deleted only with it."
            )
        check_unused(connection, principal, {calibration_id}, "calibration")
        connection.execute(calibrations.delete().where(is_calibration))
        details = row._asdict()
        audit.record_entry(
            connection, principal.key_name, "calibration_deleted", calibration_id, reason, **details
        )
    database.erase_log()


def check_unused(
    connection: Connection, principal: Principal, calibration_ids: Collection[str], resource: str
) -> None:
    """Reject the deletion of `resource` if an unfinished job or a publication uses one of
    `calibration_ids`."""
    for calibration_id in calibration_ids:
        check_unpublished(connection, "calibration", calibration_id)
    unfinished = select(jobs.c.id, jobs.c.settings).where(jobs.c.status.in_(UNFINISHED))
    for job_id, settings in connection.execute(unfinished).all():
        if AnalysisSettings.model_validate_json(settings).reference_id in calibration_ids:
            readable = job_repository.select_readable(principal).where(jobs.c.id == job_id)
            job = f"The job '{job_id}'" if connection.scalar(readable) else "Another job"
            raise ConflictError(f"{job} uses this {resource}. Let it end, or cancel it.")


def load_calibration(
    database: Database,
    principal: Principal,
    calibration_id: str,
    item_ids: Collection[str] | None = None,
) -> CalibrationDocument:
    """Load a calibration. Of a bank's version, load only `item_ids`, if they are given."""
    for row in database.read(_select_one(principal, calibration_id, "document")):
        if row.document:
            document = CalibrationDocument.model_validate_json(row.document)
            return _add_chain_errors(database, calibration_id, document)
        if bank := banks.find_bank_at_version(database, principal, calibration_id):
            return build_calibration(bank, banks.load_items(database, bank, item_ids).values())
    raise _build_calibration_not_found(calibration_id)


def _add_chain_errors(
    database: Database, calibration_id: str, document: CalibrationDocument
) -> CalibrationDocument:
    """Set `link` in each section that ends a chain of several links from before version 0.3.0.

    Such a section's `mean_se` covers only its last link. The earlier ones are found through the
    jobs' settings, as far as those jobs and calibrations are still stored.
    """
    chains = {
        name: [section]
        for name, section in document.sections.items()
        if section.prior and not section.link
    }
    if not chains:
        return document
    for reference in _iter_references(database, calibration_id):
        for chain in chains.values():
            if (section := _find_shared_section(reference, chain[-1])).prior:
                chain.append(section)
    sections = document.sections | {
        name: chain[0].model_copy(update={"link": accumulate_link_errors(chain)})
        for name, chain in chains.items()
        if len(chain) > 1
    }
    return document.model_copy(update={"sections": sections})


def _iter_references(database: Database, calibration_id: str) -> Iterator[CalibrationDocument]:
    """Yield the calibration that `calibration_id` was equated to, then that one's, and so on."""
    job_settings = select(jobs.c.settings).join(calibrations, calibrations.c.job_id == jobs.c.id)
    while rows := database.read(job_settings.where(calibrations.c.id == calibration_id)):
        reference_id = AnalysisSettings.model_validate_json(rows[0].settings).reference_id
        if not reference_id:
            return
        query = select(calibrations.c.document).where(calibrations.c.id == reference_id)
        if not (rows := database.read(query)):
            return
        yield CalibrationDocument.model_validate_json(rows[0].document)
        calibration_id = reference_id


def _find_shared_section(
    reference: CalibrationDocument, section: SectionCalibration
) -> SectionCalibration:
    """Return the section of `reference` that shares the most item ids with `section`."""
    item_ids = {item.item_id for item in section.items}
    return max(
        reference.sections.values(),
        key=lambda candidate: sum(item.item_id in item_ids for item in candidate.items),
    )


def load_origin(
    database: Database, principal: Principal, calibration_id: str
) -> tuple[str | None, str | None]:
    """Return the calibration's project, and the id of the dataset that it was estimated from."""
    for row in database.read(_select_one(principal, calibration_id, "project", "dataset_id")):
        return row.project, row.dataset_id
    raise _build_calibration_not_found(calibration_id)


def find_job_id(database: Database, principal: Principal, calibration_id: str) -> str | None:
    """Return the id of the job that estimated the calibration, if that job is still stored."""
    query = _select_one(principal, calibration_id, "job_id")
    rows = database.read(query.where(calibrations.c.job_id.in_(select(jobs.c.id))))
    return rows[0].job_id if rows else None


def load_superseded(
    database: Database, principal: Principal, calibration_id: str
) -> Superseded | None:
    for (text,) in database.read(_select_one(principal, calibration_id, "superseded")):
        return Superseded.model_validate_json(text) if text else None
    raise _build_calibration_not_found(calibration_id)


def mark_superseded(connection: Connection, dataset_id: str) -> None:
    """Record on each of the dataset's calibrations which items have a new key or new points."""
    # If a revision and a job commit at the same time, this lock makes the later see the earlier.
    dataset = select(datasets.c.id).where(datasets.c.id == dataset_id)
    connection.execute(dataset.with_for_update(key_share=True))
    schemes = select(revisions.c.number, revisions.c.scheme).where(
        revisions.c.dataset_id == dataset_id
    )
    number, scheme = connection.execute(schemes.order_by(revisions.c.number.desc()).limit(1)).one()
    earlier_calibrations = select(calibrations.c.id, calibrations.c.document).where(
        calibrations.c.dataset_id == dataset_id, calibrations.c.revision < number
    )
    for calibration_id, text in connection.execute(earlier_calibrations).all():
        latest, earlier = (
            Scheme.model_validate_json(scheme),
            CalibrationDocument.model_validate_json(text),
        )
        latest_items = {item.item_id: item for item in latest.items}
        changed_item_ids = [
            item.item_id
            for section in earlier.sections.values()
            for item in section.items
            if item.annulled != latest_items[item.item_id].annulled
            or is_rekeyed(latest_items[item.item_id], item)
            or latest_items[item.item_id].get_points(latest.rules.points)
            != item.get_points(earlier.rules.points)
        ]
        notice = (
            Superseded(revision=number, item_ids=changed_item_ids).model_dump_json()
            if changed_item_ids
            else None
        )
        connection.execute(
            calibrations.update()
            .where(calibrations.c.id == calibration_id)
            .values(superseded=notice)
        )


def _build_calibration_not_found(calibration_id: str) -> NotFoundError:
    return NotFoundError(f"There is no calibration '{truncate(calibration_id)}'.")


def list_calibrations(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[CalibrationEntry]:
    columns = (calibrations.c[name] for name in CalibrationEntry.model_fields)
    query = select_readable(principal).with_only_columns(*columns)
    rows = database.read(select_page(query, calibrations, filters, before, limit))
    return [CalibrationEntry.model_validate(row._asdict()) for row in rows]
