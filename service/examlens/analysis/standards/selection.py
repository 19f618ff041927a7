"""Selects the bank items that a request or a job refers to."""

from collections.abc import Mapping, Sequence

import numpy as np

from examlens.analysis.banks.scale import build_calibration
from examlens.analysis.planning.references import is_rekeyed
from examlens.analysis.scoring.scorer import SectionScorer
from examlens.analysis.standards.curves import ItemSelection
from examlens.core.errors import Fault, FaultCollector, build_field_error
from examlens.exams.scheme import Item, Points
from examlens.schemas.banks.bank import Bank
from examlens.schemas.banks.items import BankItem


def resolve_section(bank: Bank, name: str | None) -> str:
    """Return `name`, which defaults to the bank's only section."""
    if name is None and len(bank.sections) == 1:
        return next(iter(bank.sections))
    if name is None or name not in bank.sections:
        message = f"expected one of the bank's sections: {', '.join(bank.sections)}"
        raise build_field_error("section", message)
    return name


def select_items(
    bank: Bank, bank_items: Mapping[str, BankItem], item_ids: Sequence[str], field: str
) -> ItemSelection:
    """Reject the request's `field` unless all `item_ids` are calibrated in one section."""
    faults = FaultCollector()
    for item_id in item_ids:
        if not (item := bank_items.get(item_id)) or not item.proficiency:
            reason = "has no parameters" if item else "is not in the bank"
            faults.add(Fault(message=f"item '{item_id}' {reason}", field=field, value=item_id))
    faults.raise_if_any()
    sections = build_calibration(bank, [bank_items[item_id] for item_id in item_ids]).sections
    if len(sections) > 1:
        message = f"the items are in the sections {', '.join(sections)}; send one request for each"
        raise build_field_error(field, message)
    ((name, section),) = sections.items()
    return ItemSelection(name, section, bank.rules.points)


def list_item_warnings(bank_items: Sequence[BankItem]) -> list[str]:
    warnings = []
    for item in bank_items:
        if item.status != "active":
            warnings.append(f"Item '{item.item_id}' has the status `{item.status}`.")
        elif item.pending_confirmations:
            warnings.append(f"Item '{item.item_id}' has drifted, and is not yet confirmed.")
        elif item.proficiency and item.proficiency.a <= 0:
            warnings.append(f"Item '{item.item_id}' has the slope {item.proficiency.a:.3g}.")
    return warnings


def compute_expected_points(
    bank: Bank,
    bank_items: Mapping[str, BankItem],
    exam_items: Sequence[Item],
    points: Points,
    proficiency: float,
) -> dict[str, float | None]:
    """Compute the expected points of `exam_items`, with their points and the bank's parameters.

    The value is None for an item that `bank_items` lacks, or has without parameters for its key.
    """
    expected_points: dict[str, float | None] = {item.item_id: None for item in exam_items}
    items = [
        item
        for item in exam_items
        if (bank_item := bank_items.get(item.item_id))
        and bank_item.proficiency
        and not is_rekeyed(item, bank_item)
    ]
    if items:
        calibration = build_calibration(bank, [bank_items[item.item_id] for item in items])
        (section,) = calibration.sections.values()
        model = SectionScorer(section, items, points, section.estimator).points_model
        values = model.compute_expected_points(np.array([proficiency]))[:, 0].tolist()
        expected_points |= zip((item.item_id for item in items), values, strict=True)
    return expected_points
