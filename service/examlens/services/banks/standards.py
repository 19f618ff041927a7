"""Setting a bank's standards, and announcing its forms."""

from datetime import UTC, datetime
from typing import Any

from examlens.analysis.standards.forms import describe_form
from examlens.analysis.standards.panels import (
    list_judged_item_ids,
    set_direct_standard,
    set_panel_standard,
)
from examlens.analysis.standards.selection import list_item_warnings, resolve_section, select_items
from examlens.core.errors import build_field_error
from examlens.core.principal import Principal
from examlens.schemas.banks.bank import Bank
from examlens.schemas.banks.standards import (
    AnnouncedForm,
    FormRequest,
    Standard,
    StandardRequest,
    StandardResult,
)
from examlens.storage.database import Database, generate_id
from examlens.storage.repositories import banks
from examlens.storage.repositories.bank_records import standards
from examlens.storage.repositories.bank_records.standards import FORMS, STANDARDS
from examlens.storage.repositories.idempotency import RequestIdentity


def create_standard(
    database: Database,
    principal: Principal,
    bank_id: str,
    request: StandardRequest,
    *,
    idempotency_key: str | None = None,
    dry_run: bool = False,
) -> Standard:
    bank = banks.load_bank(database, principal, bank_id)

    def build_standard(standard_id: str | None) -> Standard:
        result = _compute_standard(database, bank, request)
        return Standard(**_describe_record(bank, standard_id), **dict(result))

    if dry_run:
        standard, cuts = build_standard(None), standards.load_cuts(database, bank)
        existing = {(section, name) for section, names in cuts.items() for name in names}
        standards.check_new_standard(standard, existing)
        return standard
    identity = RequestIdentity.from_request(idempotency_key, request, bank_id)
    standard_id = identity.find_or_create(
        database,
        STANDARDS.table,
        lambda: standards.insert_standard(
            database, principal, build_standard(generate_id("std")), identity
        ),
    )
    return STANDARDS.load_record(database, bank, standard_id)


def _compute_standard(database: Database, bank: Bank, request: StandardRequest) -> StandardResult:
    if request.method == "direct":
        name = resolve_section(bank, request.section)
        return set_direct_standard(request, name, bank.sections[name])
    item_ids = list_judged_item_ids(request)
    field = "ratings" if request.ratings else "placements"
    selection = select_items(bank, banks.load_items(database, bank, item_ids), item_ids, field)
    if request.section not in (None, selection.section_name):
        message = f"the items of `{field}` are in section '{selection.section_name}'"
        raise build_field_error("section", message)
    return set_panel_standard(request, selection)


def create_form(
    database: Database,
    principal: Principal,
    bank_id: str,
    request: FormRequest,
    *,
    idempotency_key: str | None = None,
    dry_run: bool = False,
) -> AnnouncedForm:
    bank = banks.load_bank(database, principal, bank_id)

    def build_form(form_id: str | None) -> AnnouncedForm:
        items = banks.load_items(database, bank, request.item_ids)
        selection = select_items(bank, items, request.item_ids, "item_ids")
        cuts = standards.load_cuts(database, bank)[selection.section_name]
        result = describe_form(request, selection, cuts, list_item_warnings(list(items.values())))
        return AnnouncedForm(**_describe_record(bank, form_id), **dict(result))

    if dry_run:
        return build_form(None)
    identity = RequestIdentity.from_request(idempotency_key, request, bank_id)
    form_id = identity.find_or_create(
        database,
        FORMS.table,
        lambda: standards.insert_form(
            database, principal, build_form(generate_id("form")), bank.calibration_id, identity
        ),
    )
    return FORMS.load_record(database, bank, form_id)


def _describe_record(bank: Bank, record_id: str | None) -> dict[str, Any]:
    return {
        "id": record_id,
        "bank_id": bank.id,
        "bank_version": bank.version,
        "created_at": datetime.now(UTC),
    }


def load_standard(
    database: Database, principal: Principal, bank_id: str, standard_id: str
) -> Standard:
    bank = banks.load_bank(database, principal, bank_id)
    return STANDARDS.load_record(database, bank, standard_id)


def list_standards(
    database: Database, principal: Principal, bank_id: str, before: str | None, limit: int
) -> list[Standard]:
    bank = banks.load_bank(database, principal, bank_id)
    return STANDARDS.list_records(database, bank, before, limit)


def load_form(
    database: Database, principal: Principal, bank_id: str, form_id: str
) -> AnnouncedForm:
    return FORMS.load_record(database, banks.load_bank(database, principal, bank_id), form_id)


def list_forms(
    database: Database, principal: Principal, bank_id: str, before: str | None, limit: int
) -> list[AnnouncedForm]:
    bank = banks.load_bank(database, principal, bank_id)
    return FORMS.list_records(database, bank, before, limit)
