"""Record how 0.1.0 scored and ranked, since the defaults are now others.

Calibration documents need no change: one without an estimator is read as `eap_joint`.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Json = dict[str, Any]

_FIRST_METHODS = {"estimator": "eap_joint", "not_reached": "blank"}
_THRESHOLDS = {
    "possible_miskey": 0.08,
    "negative_discrimination": -0.1,
    "low_discrimination": 0.2,
    "non_monotone": 0.1,
    "too_easy": 0.95,
    "too_hard": 0.1,
    "high_omission": 0.2,
    "misfit": 0.05,
    "dif": 1.0,
}
# The defaults of 0.1.0 other than null, by the name of the field that holds each object.
_DEFAULTS: dict[str, Json] = {
    "job": {
        "steps": ["calibration", "scoring", "profiles"],
        "model": "auto",
        "correlated": True,
        "cut_scores": [],
        "thresholds": {},
    },
    "thresholds": _THRESHOLDS,
    "anchors": {"drift_threshold": 0.05, "release_drifted": True},
    "scale": {"rounding": "half_up"},
    "items": {"annulled": False, "section": "all"},
    "rules": {"choices": [], "codes": {}, "points": {}, "annulled_items": "credit_all"},
    "codes": {"correct": [], "wrong": [], "blank": [], "not_presented": []},
    "points": {"correct": 1, "wrong": 0, "blank": 0},
}


def upgrade() -> None:
    op.add_column("calibrations", sa.Column("superseded", sa.Text(), nullable=True))
    _rehash_requests()
    _record_methods()
    _restart_unfinished_jobs()
    _note_superseded_keys()


def _run(sql: str, **values: object) -> sa.CursorResult[*tuple[Any, ...]]:
    return op.get_bind().execute(sa.text(sql), values)


def _rows(table: str, where: str) -> Iterator[Any]:
    """One at a time, since each may hold large documents."""
    for (row_id,) in _run(f"SELECT id FROM {table} WHERE {where}").all():
        yield _run(f"SELECT * FROM {table} WHERE id = :id", id=row_id).one()


def _stated(value: Any, name: str) -> Any:
    """Without the fields that are at their default."""
    if isinstance(value, list):
        return [_stated(each, name) for each in value]
    if not isinstance(value, dict):
        return value
    fields = {key: _stated(each, key) for key, each in value.items() if each is not None}
    return {key: each for key, each in fields.items() if each != _DEFAULTS.get(name, {}).get(key)}


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _rehash_requests() -> None:
    """A request's hash now leaves out its defaults, so that it survives new fields."""

    def store(table: str, row_id: str, *request: object) -> None:
        new = _sha256(json.dumps(request, sort_keys=True))
        _run(f"UPDATE {table} SET request_hash = :hash WHERE id = :id", hash=new, id=row_id)

    for job in _rows("jobs", "idempotency_key IS NOT NULL"):
        request = json.loads(job.settings) | {"dataset_id": job.dataset_id}
        named = f'{job.settings[:-1]},"dataset_id":"{job.dataset_id}","revision":{job.revision}}}'
        if _sha256(named) == job.request_hash:
            request["revision"] = job.revision
        store("jobs", job.id, _stated(request, "job"))
    for dataset in _rows("datasets", "idempotency_key IS NOT NULL"):
        first = "SELECT scheme FROM revisions WHERE dataset_id = :id AND number = 1"
        scheme = _stated(json.loads(_run(first, id=dataset.id).scalar_one()), "scheme")
        data_hash = json.loads(dataset.contents)["data_hash"]
        store("datasets", dataset.id, scheme, data_hash, dataset.name or "")


def _record_methods() -> None:
    for job in _rows("jobs", "status NOT IN ('queued', 'running')"):
        settings = json.dumps(json.loads(job.settings) | _FIRST_METHODS)
        _run("UPDATE jobs SET settings = :settings WHERE id = :id", settings=settings, id=job.id)
        if job.status != "succeeded":
            continue
        last = "SELECT number, summary FROM tasks WHERE job_id = :id ORDER BY number DESC LIMIT 1"
        number, text = _run(last, id=job.id).one()
        summary = json.loads(text)
        summary["provenance"]["settings"] |= _FIRST_METHODS
        scored = "scoring" in summary["provenance"]["settings"]["steps"]
        for section in summary["sections"].values():
            section["estimator"] = section["model"] and "eap_joint"
            section["ranked_on"] = "score"
            if scored and section["traits"] and section["traits"]["proficiency"]:
                section["ranked_on"] = "scale_score" if section["scale"] else "proficiency"
        _run(
            "UPDATE tasks SET summary = :summary WHERE job_id = :id AND number = :number",
            summary=json.dumps(summary),
            id=job.id,
            number=number,
        )


def _restart_unfinished_jobs() -> None:
    """Or else one job's sections would be scored by different rules."""
    unfinished = "job_id IN (SELECT id FROM jobs WHERE status IN ('queued', 'running'))"
    for table in ("score_chunks", "item_reports"):
        _run(f"DELETE FROM {table} WHERE {unfinished}")
    last = "(SELECT max(own.number) FROM tasks AS own WHERE own.job_id = tasks.job_id)"
    _run(
        f"UPDATE tasks SET status = CASE WHEN number = {last} THEN 'waiting' ELSE 'queued' END, "
        f"fraction = 0, score_format = NULL, calibration = NULL, summary = NULL WHERE {unfinished}"
    )


def _note_superseded_keys() -> None:
    def marking(item: Json) -> tuple[bool, set[str]]:
        return item["annulled"], set((item["key"] or "").split("|"))

    latest = (
        "SELECT number, scheme FROM revisions JOIN jobs USING (dataset_id) "
        "WHERE jobs.id = :job AND number > jobs.revision ORDER BY number DESC LIMIT 1"
    )
    for calibration in _rows("calibrations", "job_id IS NOT NULL"):
        for number, scheme in _run(latest, job=calibration.job_id).all():
            now = {item["item_id"]: marking(item) for item in json.loads(scheme)["items"]}
            changed = [
                item["item_id"]
                for section in json.loads(calibration.document)["sections"].values()
                for item in section["items"]
                if marking(item) != now[item["item_id"]]
            ]
            if changed:
                _run(
                    "UPDATE calibrations SET superseded = :note WHERE id = :id",
                    note=json.dumps({"revision": number, "item_ids": changed}),
                    id=calibration.id,
                )
