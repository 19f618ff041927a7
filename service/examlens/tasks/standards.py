"""Resolves a pass rule's standard when a job is accepted, so that its tasks need no bank."""

from collections import Counter
from collections.abc import Mapping, Sequence

from examlens.analysis.planning.references import assign_frozen_sections
from examlens.analysis.standards.selection import compute_expected_points
from examlens.core.errors import build_field_error
from examlens.core.principal import SYSTEM
from examlens.exams.scheme import Item, Points, Scheme
from examlens.schemas.banks.bank import Bank
from examlens.schemas.banks.items import BankItem
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.job_settings import AnalysisSettings, Anchors
from examlens.schemas.release_rules import MAX_ANNOUNCED_FORMS, FormExpectation, StandardCut
from examlens.storage.database import Database
from examlens.storage.repositories import banks
from examlens.storage.repositories.bank_records import standards


def resolve_standard(
    database: Database,
    settings: AnalysisSettings,
    scheme: Scheme,
    reference: CalibrationDocument | None,
) -> AnalysisSettings:
    """Set `pass_rule.cuts` if the job's authorized `reference` is a version of a bank."""
    rule = settings.pass_rule
    if not (rule and rule.standard and reference and settings.reference_id):
        return settings
    if not (bank := banks.find_bank_at_version(database, SYSTEM, settings.reference_id)):
        return settings
    bank_items = banks.load_items(database, bank, [item.item_id for item in scheme.items])
    bank_cuts, points = standards.load_cuts(database, bank), scheme.rules.points
    sections = (
        scheme.get_section_indices()
        if settings.anchors
        else assign_frozen_sections(scheme, reference)
    )
    cuts, available_names = {}, set[str]()
    for name, item_indices in sections.items():
        section_items = (scheme.items[item_index] for item_index in item_indices)
        items = [item for item in section_items if not item.is_pretest(points)]
        bank_section = _find_bank_section(scheme, item_indices, bank_items, settings.anchors)
        if not bank_section or all(item.annulled for item in items):
            continue
        available_names |= bank_cuts[bank_section].keys()
        if (proficiency := bank_cuts[bank_section].get(rule.standard)) is not None:
            section_bank_items = {
                item_id: item
                for item_id, item in bank_items.items()
                if item.section == bank_section
            }
            forms = _list_forms(
                database, bank, section_bank_items, items, points, proficiency=proficiency
            )
            cuts[name] = StandardCut(proficiency=proficiency, forms=forms)
    if not cuts:
        message = (
            f"the bank has no standard '{rule.standard}' for this exam's sections; it has "
            f"{', '.join(sorted(available_names)) or 'none'}"
        )
        raise build_field_error("pass_rule.standard", message)
    return settings.model_copy(update={"pass_rule": rule.model_copy(update={"cuts": cuts})})


def _find_bank_section(
    scheme: Scheme,
    item_indices: Sequence[int],
    bank_items: Mapping[str, BankItem],
    anchors: Anchors | None,
) -> str | None:
    """Return the bank's section that has most of the anchors among `item_indices`."""
    item_ids = {scheme.items[item_index].item_id for item_index in item_indices}
    if anchors and anchors.item_ids is not None:
        item_ids &= set(anchors.item_ids)
    counts = Counter(item.section for item in bank_items.values() if item.item_id in item_ids)
    return max(counts, key=counts.__getitem__, default=None)


def _list_forms(
    database: Database,
    bank: Bank,
    bank_items: Mapping[str, BankItem],
    items: Sequence[Item],
    points: Points,
    *,
    proficiency: float,
) -> list[FormExpectation]:
    """List the announced forms among `items`, and then the items that `bank.version` calibrates."""
    item_ids = {item.item_id for item in items} & bank_items.keys()
    references = standards.find_forms(database, bank, item_ids)
    if len(references) > MAX_ANNOUNCED_FORMS:
        message = (
            f"the section's items make up {len(references):,} announced forms; the limit is "
            f"{MAX_ANNOUNCED_FORMS}"
        )
        raise build_field_error("pass_rule.standard", message)
    forms = []
    for form in references:
        if not (version := banks.find_bank_at_version(database, SYSTEM, form.calibration_id)):
            raise banks.build_bank_not_found(bank.id)
        unrevised_items = {
            item_id: item
            for item_id, item in banks.load_items(database, version, form.item_ids).items()
            if item.version == bank_items[item_id].version
        }
        form_items = [item for item in items if item.item_id in form.item_ids]
        expected_points = compute_expected_points(
            version, unrevised_items, form_items, points, proficiency
        )
        forms.append(FormExpectation(form_id=form.id, expected_points=expected_points))
    calibrated_items = [
        item for item in items if item.item_id in item_ids and bank_items[item.item_id].proficiency
    ]
    expected_points = compute_expected_points(
        bank, bank_items, calibrated_items, points, proficiency
    )
    return [*forms, FormExpectation(expected_points=expected_points)]
