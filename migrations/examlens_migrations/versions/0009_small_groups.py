"""Remove stored figures of small groups, and mark statistics that predate an erasure.

A job that is marked stale has its statistics and verdicts recomputed when it is next read.
"""

import json
import secrets
from collections import Counter
from collections.abc import Collection
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_MIN_GROUP_SIZE = 5
_POOLED_GROUP = "(small groups)"
_SECTION_PREFIX = "section:"

type SectionGroups = dict[str, set[str]]  # group names by section


def upgrade() -> None:
    small_groups_by_job = {}
    for job in _execute("SELECT id, dataset_id, revision, status, settings FROM jobs"):
        if job.status == "succeeded":
            small_groups_by_job[job.id] = _upgrade_finished_job(job)
        elif job.status in ("queued", "running"):
            settings = json.loads(job.settings)
            if settings.get("groups") or settings.get("dif"):
                _restart_job(job.id)
    query = (
        "SELECT id, job_id, dataset_id, revision FROM calibrations"
        " WHERE job_id IS NOT NULL AND document LIKE '%group_attribute%'"
    )
    for calibration in _execute(query):
        _upgrade_calibration(calibration, small_groups_by_job.get(calibration.job_id))


def _execute(statement: str, **parameters: object) -> list[Any]:
    result = op.get_bind().execute(sa.text(statement), parameters)
    return list(result) if result.returns_rows else []


def _restart_job(job_id: str) -> None:
    _execute(
        "UPDATE tasks SET fraction = 0, sent_at = NULL,"
        " status = CASE WHEN needs = '[]' THEN 'queued' ELSE 'waiting' END WHERE job_id = :job_id",
        job_id=job_id,
    )
    for table in ("result_chunks", "result_documents", "item_reports"):
        _execute(f"DELETE FROM {table} WHERE job_id = :job_id", job_id=job_id)


def _upgrade_finished_job(job: Any) -> SectionGroups:
    """Return the job's small `groups`, which its calibration also holds."""
    summary = _load_document(job.id, "exam", "summary")
    if summary is None:
        return {}
    small_groups = {
        name: {
            group
            for group, figures in section.get("groups", {}).items()
            if figures["examinee_count"] < _MIN_GROUP_SIZE
        }
        for name, section in summary["sections"].items()
    }
    for name, groups in small_groups.items():
        if groups:
            section = summary["sections"][name]
            section["groups"] = {
                group: figures
                for group, figures in section["groups"].items()
                if group not in groups
            }
            _store_document(job.id, "exam", "summary", summary)
            _store_document(job.id, _SECTION_PREFIX + name, "summary", section)
            calibration = _load_document(job.id, _SECTION_PREFIX + name, "calibration")
            if calibration and _remove_groups(calibration, groups):
                _store_document(job.id, _SECTION_PREFIX + name, "calibration", calibration)

    is_stale = _predates_erasure(job, summary)
    if dif := json.loads(job.settings).get("dif"):
        for name in summary["sections"]:
            is_stale |= _remove_small_dif_groups(job, name, dif)
    if is_stale:
        _execute(
            "INSERT INTO result_documents (job_id, name, kind, document)"
            " VALUES (:job_id, 'erasure', 'stale', :token)",
            job_id=job.id,
            token=secrets.token_hex(16),
        )
    if is_stale or any(small_groups.values()):
        _execute("DELETE FROM result_documents WHERE job_id = :id AND name = 'report'", id=job.id)
    return small_groups


def _load_document(job_id: str, name: str, kind: str) -> Any:
    rows = _execute(
        "SELECT document FROM result_documents"
        " WHERE job_id = :job_id AND name = :name AND kind = :kind",
        job_id=job_id,
        name=name,
        kind=kind,
    )
    return json.loads(rows[0].document) if rows else None


def _store_document(job_id: str, name: str, kind: str, document: object) -> None:
    _execute(
        "UPDATE result_documents SET document = :document"
        " WHERE job_id = :job_id AND name = :name AND kind = :kind",
        document=json.dumps(document),
        job_id=job_id,
        name=name,
        kind=kind,
    )


def _predates_erasure(job: Any, summary: dict[str, Any]) -> bool:
    """An erasure changes the hash of each revision that has the examinee, but not the job's."""
    (row,) = _execute(
        "SELECT coalesce((SELECT contents FROM revisions WHERE dataset_id = :id"
        " AND number <= :number AND contents IS NOT NULL ORDER BY number DESC LIMIT 1), contents)"
        " AS contents FROM datasets WHERE id = :id",
        id=job.dataset_id,
        number=job.revision,
    )
    return bool(json.loads(row.contents)["data_hash"] != summary["provenance"]["data_hash"])


def _read_chunk(data: bytes) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = pa.ipc.open_stream(data).read_next_batch().to_pydict()
    return columns


def _load_attribute(dataset_id: str, revision_number: int, attribute: str) -> list[str | None]:
    """Return every examinee's value, or an empty list if the dataset has been deleted."""
    rows = _execute(
        "SELECT number, 1 AS revision, data FROM response_chunks"
        " WHERE dataset_id = :id AND name = :name UNION ALL"
        " SELECT number, revision, data FROM revised_chunks"
        " WHERE dataset_id = :id AND name = :name AND revision <= :revision"
        " ORDER BY number, revision",
        id=dataset_id,
        name=f"attribute:{attribute}",
        revision=revision_number,
    )
    latest_chunks = {row.number: row.data for row in rows}
    return [value for data in latest_chunks.values() for value in _read_chunk(data)["text"]]


def _remove_small_dif_groups(job: Any, section: str, dif: dict[str, str]) -> bool:
    """Return whether any item report of `section` changed."""
    query = "SELECT data FROM result_chunks WHERE job_id = :id AND name = :name ORDER BY number"
    is_present: list[bool] = []
    for (data,) in _execute(query, id=job.id, name=_SECTION_PREFIX + section):
        scores = _read_chunk(data)
        is_present += map(
            any, zip(scores["correct"], scores["wrong"], scores["blank"], strict=True)
        )
    values = _load_attribute(job.dataset_id, job.revision, dif["attribute"])
    sizes = Counter(value for value, present in zip(values, is_present, strict=True) if present)

    is_changed = False
    query = "SELECT place, report FROM item_reports WHERE job_id = :id AND section = :section"
    for index, document in _execute(query, id=job.id, section=section):
        report = json.loads(document)
        comparisons = [
            comparison
            for comparison in report["dif"]
            if min(sizes[comparison["group"]], sizes[dif["reference"]]) >= _MIN_GROUP_SIZE
        ]
        if comparisons != report["dif"]:
            is_changed = True
            # A flag's message names its group. The recomputation restores the other groups' flags.
            flags = [flag for flag in report["flags"] if flag["code"] != "dif"]
            _execute(
                "UPDATE item_reports SET report = :report WHERE job_id = :id AND place = :index",
                report=json.dumps(report | {"dif": comparisons, "flags": flags}),
                id=job.id,
                index=index,
            )
    return is_changed


def _upgrade_calibration(calibration: Any, small_groups: SectionGroups | None) -> None:
    """`small_groups` is None if the calibration's job has been deleted."""
    (row,) = _execute("SELECT document FROM calibrations WHERE id = :id", id=calibration.id)
    document, is_changed = json.loads(row.document), False
    for name, section in document["sections"].items():
        if section.get("groups"):
            groups = (
                small_groups[name] if small_groups else _infer_small_groups(calibration, section)
            )
            is_changed |= _remove_groups(section, groups)
    if is_changed:
        statement = "UPDATE calibrations SET document = :document WHERE id = :id"
        _execute(statement, document=json.dumps(document), id=calibration.id)


def _infer_small_groups(calibration: Any, section: dict[str, Any]) -> set[str]:
    """Count the groups in the dataset, or without it bound their sizes by their standard errors."""
    values = _load_attribute(
        calibration.dataset_id, calibration.revision, section["group_attribute"]
    )
    if sizes := Counter(values):
        return {name for name in section["groups"] if sizes[name] < _MIN_GROUP_SIZE}
    # The mean of n examinees has a standard error of at least sd / sqrt(n). The reference group
    # has none, and its figures are those of the scale.
    _, *focal_groups = section["groups"].items()
    return {
        name
        for name, group in focal_groups
        if (trait := group["proficiency"])["mean_se"] is None
        or trait["sd"] ** 2 < _MIN_GROUP_SIZE * trait["mean_se"] ** 2
    }


def _remove_groups(section: dict[str, Any], names: Collection[str]) -> bool:
    """Return whether `section` changed. The reference group sets the scale, so is only renamed."""
    reference = next(iter(section["groups"]))
    section["groups"] = {
        _POOLED_GROUP if name in names else name: group
        for name, group in section["groups"].items()
        if name not in names or name == reference
    }
    return bool(names)
