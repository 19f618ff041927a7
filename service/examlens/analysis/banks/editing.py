"""The changes that an import or an edit makes to a bank's items."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from examlens.analysis.banks.changes import ItemChange
from examlens.analysis.planning.references import is_rekeyed
from examlens.core.errors import Fault, FaultCollector, build_field_error
from examlens.schemas.banks.bank import Bank, BankSection
from examlens.schemas.banks.items import BankItem
from examlens.schemas.calibration import (
    CalibratedItem,
    DriftTrend,
    NodeParameters,
    Population,
    SectionCalibration,
    TraitDistribution,
)

TEXT_ATTRIBUTE = "text"
_TRAITS = ("propensity", "proficiency")

# Takes the location of a validation error in an item's fields, and its message.
type FaultBuilder = Callable[[Sequence[str | int], str], Fault]


@dataclass(frozen=True)
class ItemEdit:
    """The stated fields of one item. A null attribute is removed."""

    fields: Mapping[str, Any]
    build_fault: FaultBuilder

    @property
    def item_id(self) -> str:
        return str(self.fields["item_id"]).strip()


def compute_edit_changes(
    bank: Bank,
    items: Mapping[str, BankItem],
    edits: Sequence[ItemEdit],
    population: Population | None = None,
) -> list[ItemChange]:
    """Apply `edits`. `population` is the base population in the metric of their parameters."""
    changes, faults = [], FaultCollector()
    for edit in edits:
        previous = items.get(edit.item_id)
        try:
            item = _apply_edit(bank, previous, edit.fields, population)
        except ValidationError as error:
            faults.extend(
                edit.build_fault(detail["loc"], detail["msg"].removeprefix("Value error, "))
                for detail in error.errors(include_input=False)
            )
        except ValueError as error:
            faults.add(edit.build_fault((), str(error)))
        else:
            changes += [ItemChange(item)] if item != previous else []
    faults.raise_if_any()
    return changes


def check_import_metric(
    bank: Bank, edits: Sequence[ItemEdit], population: Population | None
) -> None:
    """Require `population` for Rasch parameters, unless the bank is in the Rasch metric itself.

    A Rasch scale usually has its origin at the mean item, and its unit is the logit. A scale that
    examlens estimates has its origin at the mean examinee, and its unit is their SD.
    """
    nodes = [
        (edit.fields.get("section"), node)
        for edit in edits
        if (node := edit.fields.get("proficiency"))
    ]
    if population or not nodes or any(node["a"] != 1 for _, node in nodes):
        return
    for name, section in bank.sections.items():
        trait = section.population.proficiency
        is_target = any(section_name in (None, name) for section_name, _ in nodes)
        if is_target and section.examinee_count and (trait.mean, trait.sd) == (0, 1):
            message = (
                "every slope is 1, so the parameters appear to be in Rasch logits, whereas the "
                "bank's unit is its base population's SD; give that population's `mean` and `sd` "
                "in the metric of the parameters"
            )
            raise build_field_error("population", message)


def _apply_edit(
    bank: Bank, previous: BankItem | None, fields: Mapping[str, Any], population: Population | None
) -> BankItem:
    fields = dict(fields)
    starts_version = fields.pop("new_version", False)
    name = _resolve_section(bank, previous, fields.pop("section", None))
    section = bank.sections[name]
    stated_model = fields.pop("rated_model", section.rated_model)
    if fields.pop("pretest", False) in (True, "true"):
        fields.setdefault("status", "pretest")
    if fields.pop("annulled", False) in (True, "true"):
        fields.setdefault("status", "retired")
    attributes = (previous.attributes if previous else {}) | fields.pop("attributes", {})
    fields["attributes"] = {key: value for key, value in attributes.items() if value is not None}
    defaults = dict(previous) if previous else {"section": name, "rated_model": section.rated_model}
    item = BankItem.model_validate(defaults | fields)
    if previous and previous.kind and not item.kind:
        # Otherwise a later key could not be compared with the one that the parameters are for.
        raise ValueError("`key` and `max_score` can be changed, but not removed")

    update: dict[str, object] = {}
    if previous and (starts_version or _is_new_version(item, previous)):
        update = dict.fromkeys([*_TRAITS, "trend", "blank_rate", "correct_rate"])
        update = {field: None for field in update if field not in fields}
        update |= {"version": previous.version + 1, "pending_confirmations": 0}
    for trait in _TRAITS:
        if fields.get(trait):
            source = getattr(population or section.population, trait)
            node = _rescale_node(getattr(item, trait), source, getattr(section.population, trait))
            is_unchanged = previous and not update.get("version")
            if is_unchanged and _match_parameters(node, old_node := getattr(previous, trait)):
                update[trait] = old_node  # an exported file must not discard the pooled precision
            else:
                update |= {trait: node, "pending_confirmations": 0}
                update["trend"] = DriftTrend.create_at(bank.sitting_count)
    item = item.model_copy(update=update)
    if not item.proficiency and item.status == "active" and "status" not in fields:
        is_reset = not previous or item.version > previous.version
        item = item.model_copy(update={"status": "pretest"}) if is_reset else item
    if any(map(fields.get, _TRAITS)):
        _check_model(item, section, stated_model)
    return item


def _resolve_section(bank: Bank, previous: BankItem | None, name: str | None) -> str:
    if previous and name not in (None, previous.section):
        raise ValueError(f"the item is in section '{previous.section}', and cannot be moved")
    if previous:
        return previous.section
    if name is None and len(bank.sections) == 1:
        return next(iter(bank.sections))
    if name is None or name not in bank.sections:
        raise ValueError(f"`section` must be one of {', '.join(bank.sections)}")
    return name


def _is_new_version(item: BankItem, previous: BankItem) -> bool:
    texts = [(state.attributes.get(TEXT_ATTRIBUTE) or "").split() for state in (item, previous)]
    return is_rekeyed(item, previous) or (all(texts) and texts[0] != texts[1])


def _rescale_node(
    node: NodeParameters, source: TraitDistribution, target: TraitDistribution
) -> NodeParameters:
    """Apply the linear transformation that maps `source` to `target`."""
    # Without a `link_se`, equating would assume the sample size of the bank's first sitting.
    update: dict[str, Any] = {"sitting": None, "link_se": node.link_se or 0}
    if (source.mean, source.sd) != (target.mean, target.sd):
        ratio = target.sd / source.sd
        offset = target.mean - ratio * source.mean
        update |= {
            "a": node.a / ratio,
            "b": offset + ratio * node.b,
            "b_steps": node.b_steps and [offset + ratio * step for step in node.b_steps],
            "a_se": node.a_se and node.a_se / ratio,
            "b_se": node.b_se and node.b_se * ratio,
            "link_se": update["link_se"] * ratio,
            "b_steps_se": None,
            "information": None,
        }
    return NodeParameters(**dict(node) | update)


def _match_parameters(node: NodeParameters, previous: NodeParameters | None) -> bool:
    """Test for equal values, allowing for a spreadsheet's rounding, and no other sample size."""
    if not previous or node.examinee_count not in (None, previous.examinee_count):
        return False
    values, previous_values = (
        [state.a, state.c, *(state.b_steps or [state.b])] for state in (node, previous)
    )
    return len(values) == len(previous_values) and all(
        abs(value - previous_value) < 1e-6
        for value, previous_value in zip(values, previous_values, strict=True)
    )


def _check_model(item: BankItem, section: BankSection, stated_model: str) -> None:
    if item.proficiency and item.proficiency.b_steps and stated_model != section.rated_model:
        raise ValueError(
            f"the steps are those of `{stated_model}`, but the bank's `rated_model` is "
            f"`{section.rated_model}`"
        )
    fields = {field: getattr(item, field) for field in CalibratedItem.model_fields}
    SectionCalibration(
        model=section.model,
        rated_model=section.rated_model,
        items=[CalibratedItem.model_construct(**fields)],
    )
