"""A bank's standards and announced forms. The caller authorizes the bank."""

import json
from collections.abc import Set
from dataclasses import asdict, dataclass
from itertools import batched

from sqlalchemy import Table, select

from examlens.core.documents import Document
from examlens.core.errors import ConflictError, NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.schemas.banks.bank import Bank
from examlens.schemas.banks.standards import MAX_BANK_STANDARDS, AnnouncedForm, Standard
from examlens.storage.database import Database, select_page
from examlens.storage.repositories import audit
from examlens.storage.repositories.bank_versions import lock_bank
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.standard_tables import bank_forms, bank_standards

_IDS_PER_QUERY = 500


@dataclass(frozen=True)
class FormReference:
    id: str
    calibration_id: str  # of the bank's version at the announcement
    item_ids: frozenset[str]


def insert_standard(
    database: Database, principal: Principal, standard: Standard, identity: RequestIdentity
) -> str:
    assert standard.id is not None
    columns = bank_standards.c
    with database.begin_transaction() as connection:
        bank = lock_bank(connection, principal, standard.bank_id)
        query = select(columns.id, columns.section, columns.name, columns.idempotency_key)
        rows = connection.execute(query.where(columns.bank_id == bank.id)).all()
        # A concurrent retry with the same key fails at the insert instead, and gets the first row.
        if identity.idempotency_key not in {row.idempotency_key for row in rows} - {None}:
            check_new_standard(standard, {(row.section, row.name) for row in rows})
        connection.execute(
            bank_standards.insert().values(
                **standard.model_dump(include={"id", "bank_id", "section", "name", "proficiency"}),
                document=standard.model_dump_json(),
                **asdict(identity),
            )
        )
        audit.record_entry(
            connection,
            principal.key_name,
            "bank_standard_set",
            bank.id,
            project=bank.project,
            standard_id=standard.id,
            **standard.model_dump(include={"name", "method", "section", "proficiency"}),
        )
    return standard.id


def check_new_standard(standard: Standard, existing: Set[tuple[str, str]]) -> None:
    """`existing` has the section and name of each of the bank's standards."""
    if (standard.section, standard.name) in existing:
        raise ConflictError(
            f"Section '{standard.section}' already has a standard '{standard.name}'. A standard "
            "never changes; give the new one another `name`."
        )
    if len(existing) >= MAX_BANK_STANDARDS:
        raise ConflictError(f"The bank has the limit of {MAX_BANK_STANDARDS} standards.")


def load_cuts(database: Database, bank: Bank) -> dict[str, dict[str, float]]:
    """Load each standard's proficiency, by section and then by name."""
    cuts: dict[str, dict[str, float]] = {section: {} for section in bank.sections}
    columns = bank_standards.c
    query = select(columns.section, columns.name, columns.proficiency)
    for row in database.read(query.where(columns.bank_id == bank.id).order_by(columns.id)):
        cuts[row.section][row.name] = row.proficiency
    return cuts


def insert_form(
    database: Database,
    principal: Principal,
    form: AnnouncedForm,
    calibration_id: str,
    identity: RequestIdentity,
) -> str:
    assert form.id is not None
    with database.begin_transaction() as connection:
        bank = lock_bank(connection, principal, form.bank_id)
        connection.execute(
            bank_forms.insert().values(
                id=form.id,
                bank_id=bank.id,
                calibration_id=calibration_id,
                min_item_id=min(form.item_ids),
                item_ids=json.dumps(form.item_ids),
                document=form.model_dump_json(),
                **asdict(identity),
            )
        )
        audit.record_entry(
            connection,
            principal.key_name,
            "bank_form_announced",
            bank.id,
            project=bank.project,
            form_id=form.id,
            **form.model_dump(include={"name", "bank_version", "raw_cuts"}),
        )
    return form.id


def find_forms(database: Database, bank: Bank, item_ids: Set[str]) -> list[FormReference]:
    """Find the latest announcement of each form that has only `item_ids`, shortest form first."""
    columns = bank_forms.c
    query = select(columns.id, columns.calibration_id, columns.item_ids)
    rows = [
        row
        for batch in batched(item_ids, _IDS_PER_QUERY, strict=False)
        for row in database.read(
            query.where(columns.bank_id == bank.id, columns.min_item_id.in_(batch))
        )
    ]
    forms: dict[frozenset[str], FormReference] = {}
    for row in sorted(rows, key=lambda row: row.id, reverse=True):
        if (form_item_ids := frozenset(json.loads(row.item_ids))) <= item_ids:
            forms.setdefault(
                form_item_ids, FormReference(row.id, row.calibration_id, form_item_ids)
            )
    return sorted(forms.values(), key=lambda form: len(form.item_ids))


@dataclass(frozen=True)
class RecordReader[T: Document]:
    """Reads the documents of one of a bank's tables."""

    table: Table
    document_type: type[T]
    label: str

    def load_record(self, database: Database, bank: Bank, record_id: str) -> T:
        for record in self.list_records(database, bank, None, 1, id=record_id):
            return record
        raise NotFoundError(f"The bank has no {self.label} '{truncate(record_id)}'.")

    def list_records(
        self, database: Database, bank: Bank, before: str | None, limit: int, **filters: str
    ) -> list[T]:
        filters["bank_id"] = bank.id
        query = select_page(select(self.table.c.document), self.table, filters, before, limit)
        return [
            self.document_type.model_validate_json(row.document) for row in database.read(query)
        ]


STANDARDS = RecordReader(bank_standards, Standard, "standard")
FORMS = RecordReader(bank_forms, AnnouncedForm, "form")
