"""Redacts an erased examinee from names, idempotency keys, and the texts of jobs and banks."""

from dataclasses import replace
from functools import partial

from sqlalchemy import Connection, select

from examlens.storage.bank_tables import bank_versions, banks
from examlens.storage.erasure.redaction import Redactor
from examlens.storage.erasure.rewriting import (
    JsonObject,
    rewrite_rows,
    rewrite_summary,
    wrap_json_edit,
)
from examlens.storage.publications.tables import publication_versions, publications
from examlens.storage.repositories import audit
from examlens.storage.standard_tables import bank_forms
from examlens.storage.tables import audit_entries, calibrations, datasets, jobs, revisions


def redact_dataset_texts(connection: Connection, dataset_id: str, redactor: Redactor) -> None:
    """Redact the names of the dataset and its publications, and drop their idempotency keys and
    those of its revisions if they refer to the examinee."""
    rewrite = partial(rewrite_rows, connection)
    filter_key = partial(_filter_idempotency_key, redactor)
    is_dataset, is_publication = (
        datasets.c.id == dataset_id,
        publications.c.dataset_id == dataset_id,
    )
    is_version = publication_versions.c.publication_id.in_(
        select(publications.c.id).where(is_publication)
    )
    rewrite(datasets, is_dataset, name=redactor.redact_name, idempotency_key=filter_key)
    rewrite(revisions, revisions.c.dataset_id == dataset_id, idempotency_key=filter_key)
    rewrite(publications, is_publication, name=redactor.redact_name)
    rewrite(publication_versions, is_version, idempotency_key=filter_key)


def redact_job_texts(connection: Connection, job_id: str, redactor: Redactor) -> bool:
    """Redact the job and the copies in its summary, and return whether either changed."""

    def redact_settings(settings: JsonObject) -> None:
        reasons = settings.get("accepted", {})
        reasons |= {item_id: redactor.redact(reason) for item_id, reason in reasons.items()}

    def redact_summary(summary: JsonObject) -> None:
        _redact_document_name(redactor, summary)
        redact_settings(summary["provenance"]["settings"])

    is_job_changed = rewrite_rows(
        connection,
        jobs,
        jobs.c.id == job_id,
        name=redactor.redact_name,
        error=redactor.redact,
        settings=wrap_json_edit(redact_settings),
        idempotency_key=partial(_filter_idempotency_key, redactor),
    )
    return rewrite_summary(connection, job_id, redact_summary) or is_job_changed


def redact_calibrations_and_banks(
    connection: Connection, dataset_id: str, redactor: Redactor
) -> bool:
    """Redact what was derived from the dataset and outlives it, and return whether any changed."""
    is_changed = rewrite_rows(
        connection,
        calibrations,
        calibrations.c.dataset_id == dataset_id,
        name=redactor.redact_name,
        document=wrap_json_edit(partial(_redact_document_name, redactor)),
    )
    # From the audit trail, since a deleted bank's entries remain.
    query = select(audit_entries.c.subject_id).where(
        audit_entries.c.dataset_id == dataset_id,
        audit_entries.c.action.in_(("bank_created", "bank_updated")),
    )
    bank_redactor = replace(redactor, redacts_ambiguous_id=False)
    for bank_id in sorted(set(connection.scalars(query))):
        is_changed |= _redact_bank(connection, bank_id, bank_redactor)
    return is_changed


def _redact_bank(connection: Connection, bank_id: str, redactor: Redactor) -> bool:
    """Redact the bank, its versions, its forms, and its audit entries that are of no dataset."""
    rewrite = partial(rewrite_rows, connection)
    filter_key = partial(_filter_idempotency_key, redactor)
    redact_form = wrap_json_edit(partial(_redact_document_name, redactor))
    is_version, is_form = bank_versions.c.bank_id == bank_id, bank_forms.c.bank_id == bank_id
    is_calibration = calibrations.c.id.in_(select(bank_versions.c.id).where(is_version))
    is_entry = (audit_entries.c.subject_id == bank_id) & audit_entries.c.dataset_id.is_(None)
    changes = [  # the bank's row is locked first, as by every writer
        rewrite(
            banks, banks.c.id == bank_id, name=redactor.redact_name, idempotency_key=filter_key
        ),
        rewrite(bank_versions, is_version, idempotency_key=filter_key),
        rewrite(calibrations, is_calibration, name=redactor.redact_name),
        rewrite(bank_forms, is_form, document=redact_form, idempotency_key=filter_key),
        audit.redact_entries(connection, is_entry, redactor, {}),
    ]
    return any(changes)


def _redact_document_name(redactor: Redactor, document: JsonObject) -> None:
    if name := document.get("name"):
        document["name"] = redactor.redact_name(name)


def _filter_idempotency_key(redactor: Redactor, scoped_key: str) -> str | None:
    """Return None if the key refers to the examinee. Redacted keys would not be unique."""
    key = scoped_key.partition(":")[2]
    return scoped_key if redactor.redact(key) == key else None
