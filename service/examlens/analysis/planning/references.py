"""Matches a section to a reference calibration, for frozen scoring or for equating."""

from collections import Counter
from dataclasses import dataclass

from examlens.core.errors import Fault, FaultCollector, build_field_error
from examlens.exams.scheme import Item, KeyedItem, Points, Scheme
from examlens.psychometrics.linking.equating import MIN_ANCHORS
from examlens.schemas.calibration import CalibratedItem, CalibrationDocument, SectionCalibration
from examlens.schemas.job_settings import Anchors

# More changed keys than both of these indicate a different exam, and not key corrections.
MAX_REKEYED_COUNT, MAX_REKEYED_PROPORTION = 2, 0.2
# A bank identifies its items, so only a proportion near that of unrelated keys is rejected.
MAX_BANK_REKEYED_PROPORTION = 0.4
PENALTY_TOLERANCE = 0.005  # in break-even probability, so that −0.33 equals −1/3


@dataclass(frozen=True)
class Link:
    reference: SectionCalibration
    anchors: list[str]
    rekeyed: list[str]  # common items that are excluded as anchors because their key has changed


def is_rekeyed(item: KeyedItem, reference_item: KeyedItem) -> bool:
    """Test whether the parameters of `reference_item` were estimated under another key."""
    if item.max_score and reference_item.max_score:
        return item.max_score != reference_item.max_score
    if not ((item.key or item.max_score) and (reference_item.key or reference_item.max_score)):
        return False  # prescored responses, or parameters without a key
    # Booklets' keys can be compared only if both items are in the same booklets.
    same_booklets = item.booklet_keys.keys() == reference_item.booklet_keys.keys()
    return (
        item.get_credits() != reference_item.get_credits()
        or (item.tolerance or 0) != (reference_item.tolerance or 0)
        or (same_booklets and item.booklet_keys != reference_item.booklet_keys)
    )


def assign_frozen_sections(
    scheme: Scheme, calibration: CalibrationDocument
) -> dict[str, list[int]]:
    """Group item indices by calibration section. An uncalibrated item follows the other items of
    its dataset section."""
    calibrated = {
        item.item_id: (name, item)
        for name, section in calibration.sections.items()
        for item in section.items
        if not item.annulled
    }
    sections_by_item = {item_id: name for item_id, (name, _) in calibrated.items()}
    section_mapping = {
        item.section: sections_by_item[item.item_id]
        for item in scheme.items
        if item.item_id in sections_by_item
    }
    sections, faults = dict[str, list[int]](), FaultCollector()
    for item_index, item in enumerate(scheme.items):
        _, reference_item = calibrated.get(item.item_id, (None, None))
        is_new_pretest = reference_item is None and item.is_pretest(scheme.rules.points)
        if not (item.annulled or is_new_pretest) and (
            reason := _explain_mismatch(item, reference_item)
        ):
            message = f"item '{item.item_id}' {reason}"
            faults.add(Fault(message=message, field="calibration_id", value=item.item_id))
        name = sections_by_item.get(item.item_id) or section_mapping.get(item.section, item.section)
        sections.setdefault(name, []).append(item_index)
    faults.raise_if_any()
    return sections


def _list_bank_items(calibration: CalibrationDocument, *statuses: str) -> set[str]:
    """Return the ids of the items with one of `statuses`, if `calibration` is a bank's version."""
    return {
        item_id
        for section in calibration.sections.values()
        for item_id, state in (section.bank.items.items() if section.bank else ())
        if state.status in statuses
    }


def check_frozen_bank_items(scheme: Scheme, calibration: CalibrationDocument) -> None:
    """Reject a scored item for which a bank has no valid parameters."""
    reasons = dict.fromkeys(_list_bank_items(calibration, "compromised"), "is compromised") | {
        item.item_id: "has no parameters"
        for section in calibration.sections.values()
        for item in (section.items if section.bank else ())
        if not item.proficiency and item.correct_rate is None
    }
    for item_index in scheme.get_scored_indices():
        if reason := reasons.get(item_id := scheme.items[item_index].item_id):
            message = (
                f"item '{item_id}' {reason} in the bank; annul it, or give the bank in "
                "`anchors`, which estimates the item from this sitting"
            )
            raise build_field_error("calibration_id", message)


def _explain_mismatch(item: Item, reference_item: CalibratedItem | None) -> str | None:
    if reference_item is None:
        return "is not in the calibration; annul it, or calibrate it"
    if item.max_score and item.max_score < (reference_item.max_score or 0):
        return (
            f"has a maximum of {item.max_score:g}, but was calibrated with a maximum of "
            f"{reference_item.max_score:g}. If its scale is unchanged, give that `max_score` in "
            "the items file; otherwise calibrate again, or give the calibration in `anchors`"
        )
    if is_rekeyed(item, reference_item):
        return (
            f"is marked with {_format_key(item)}, but was calibrated with "
            f"{_format_key(reference_item)}, "
            "so its parameters do not apply. Give the calibration in `anchors` instead, which "
            "estimates this item anew on the same scale; or calibrate again; or annul the item; "
            "or name the `revision` that has the earlier key. If only the order of its choices "
            "differs, import a copy of the calibration with the new key"
        )
    if (
        (item.max_score or 1) > 1
        and reference_item.proficiency
        and not reference_item.proficiency.b_steps
    ):
        return (
            "is rated, but was calibrated as right or wrong; give it `b_steps`, or calibrate again"
        )
    return None


def _format_key(item: KeyedItem) -> str:
    tolerance = f" ± {item.tolerance:g}" if item.tolerance else ""
    keys = ", ".join(f"{key} in {name}" for name, key in list(item.booklet_keys.items())[:8])
    return (
        f"a maximum of {item.max_score:g}" if item.max_score else keys or f"{item.key}{tolerance}"
    )


def drop_rated_anchors(
    candidates: list[Item], rated: list[Item], reference: CalibrationDocument
) -> list[Item]:
    """Remove the items that raters score in either sitting, if enough other anchors remain.

    On such an item, a change in the panel's mean severity is confounded with one in proficiency.
    """
    sections = reference.sections.values()
    rated_ids = {item.item_id for item in rated}
    rated_ids.update(*(section.raters.item_ids for section in sections if section.raters))
    calibrated_ids = {
        item.item_id for section in sections for item in section.items if item.proficiency
    }
    unrated = [item for item in candidates if item.item_id not in rated_ids]
    anchor_count = sum(item.item_id in calibrated_ids for item in unrated)
    return unrated if anchor_count >= MIN_ANCHORS else candidates


def link_section(
    name: str,
    scored: list[Item],
    pretest: list[Item],
    anchors: Anchors,
    reference: CalibrationDocument,
    points: Points,
) -> Link:
    """Find the reference section and the anchor items for section `name`.

    Pretest items must not affect other items, so they are anchors only if `anchors.item_ids` lists
    them or there are too few scored anchors.
    """
    requested_ids = None if anchors.item_ids is None else set(anchors.item_ids)
    withdrawn_ids = _list_bank_items(reference, "retired", "compromised")
    if requested_ids and (listed_ids := requested_ids & withdrawn_ids):
        message = f"anchor item '{min(listed_ids)}' is retired or compromised in the bank"
        raise build_field_error("anchors.item_ids", f"{message}; remove it from `anchors.item_ids`")
    calibrated_ids = {
        item.item_id
        for section in reference.sections.values()
        for item in section.items
        if item.proficiency
    } - withdrawn_ids
    has_enough_scored = (
        requested_ids is None
        and sum(item.item_id in calibrated_ids for item in scored) >= MIN_ANCHORS
    )
    candidates = scored if has_enough_scored else [*scored, *pretest]
    candidates_by_id = {
        item.item_id: item
        for item in candidates
        if (requested_ids is None or item.item_id in requested_ids)
        and item.item_id not in withdrawn_ids
    }
    common = [
        (section_name, item)
        for section_name, section in reference.sections.items()
        for item in section.items
        if item.item_id in candidates_by_id and item.proficiency and not item.annulled
    ]
    rekeyed = [
        item.item_id
        for _, item in common
        if _explain_mismatch(candidates_by_id[item.item_id], item)
    ]
    if rekeyed and requested_ids:
        message = f"anchor item '{rekeyed[0]}' was calibrated with another key"
        raise build_field_error("anchors.item_ids", f"{message}; remove it from `anchors.item_ids`")
    is_bank = any(section.bank for section in reference.sections.values())
    max_proportion = MAX_BANK_REKEYED_PROPORTION if is_bank else MAX_REKEYED_PROPORTION
    if len(rekeyed) > max(MAX_REKEYED_COUNT, max_proportion * len(common)):
        message = (
            f"section '{name}' shares {len(common)} item ids with the calibration, but "
            f"{len(rekeyed)} of them have another key, so the ids appear to name different items; "
            "list the items that both exams contain in `anchors.item_ids`"
        )
        raise build_field_error("anchors.item_ids", message)
    anchor_ids = [item.item_id for _, item in common if item.item_id not in rekeyed]
    section_counts = Counter(section_name for section_name, _ in common)
    if len(section_counts) > 1:
        message = (
            f"section '{name}' shares items with {len(section_counts)} earlier "
            "sections, each on its"
        )
        raise build_field_error("anchors.item_ids", f"{message} own scale; list the anchors of one")
    if len(anchor_ids) < MIN_ANCHORS:
        message = (
            f"too few anchors: section '{name}' has {len(anchor_ids)}, and needs {MIN_ANCHORS}"
        )
        raise build_field_error("anchors", message)
    reference_section = reference.sections[next(iter(section_counts))]
    if sum(not set(form).isdisjoint(anchor_ids) for form in reference_section.unlinked_forms) > 1:
        message = f"section '{name}' shares items with earlier forms that nothing links, each on"
        raise build_field_error(
            "anchors.item_ids", f"{message} its own scale; list the anchors of one"
        )
    if not anchors.allow_points_change:
        for _, item in common:
            if item.item_id not in rekeyed:
                _check_same_penalty(
                    candidates_by_id[item.item_id], points, item, reference.rules.points
                )
    return Link(reference_section, anchor_ids, rekeyed)


def _check_same_penalty(
    item: KeyedItem, points: Points, reference_item: KeyedItem, reference_points: Points
) -> None:
    """Reject a changed penalty, which alters guessing and so shifts every anchor's difficulty."""
    if change := _describe_penalty_change(item, points, reference_item, reference_points):
        message = (
            f"the penalty of anchor item '{item.item_id}' differs: {change}. Correct `points`, "
            "calibrate without `anchors`, or set `anchors.allow_points_change` to true"
        )
        raise build_field_error("anchors.allow_points_change", message)


def check_frozen_penalties(scheme: Scheme, calibration: CalibrationDocument) -> None:
    """Reject a scored item whose frozen parameters were estimated under another penalty."""
    calibrated_items = {
        item.item_id: item
        for section in calibration.sections.values()
        for item in section.items
        if (item.proficiency or item.propensity) and not item.annulled
    }
    for item_index in scheme.get_scored_indices():
        item = scheme.items[item_index]
        if (reference_item := calibrated_items.get(item.item_id)) and (
            change := _describe_penalty_change(
                item, scheme.rules.points, reference_item, calibration.rules.points
            )
        ):
            message = (
                f"the penalty of item '{item.item_id}' differs: {change}. Correct the dataset's "
                "`points`; or calibrate without `calibration_id`; or give the calibration in "
                "`anchors` with `anchors.allow_points_change`. If the parameters were estimated "
                "under the dataset's penalty, import a copy of the calibration with those points"
            )
            raise build_field_error("calibration_id", message)


def _describe_penalty_change(
    item: KeyedItem, points: Points, reference_item: KeyedItem, reference_points: Points
) -> str | None:
    """Describe the change in the item's incentive to guess, or return None if there is none."""
    current = _get_stated_points(item, points)
    previous = _get_stated_points(reference_item, reference_points)
    if abs(_compute_break_even(*current) - _compute_break_even(*previous)) <= PENALTY_TOLERANCE:
        return None
    template = "{:g} / {:g} / {:g}"
    return (
        f"its points for correct / wrong / blank are {template.format(*current)} in this dataset "
        f"and {template.format(*previous)} in the calibration. A change in guessing would be "
        "reported as a change in proficiency"
    )


def _get_stated_points(item: KeyedItem, default: Points) -> tuple[float, float, float]:
    """Return the points as stated to examinees, who cannot identify an item worth no points."""
    points = item.get_points(default)
    return (
        points if any(points) or item.max_score else (default.correct, default.wrong, default.blank)
    )


def _compute_break_even(correct: float, wrong: float, blank: float) -> float:
    """Compute the probability of being correct above which an answer earns more than a blank."""
    return max((blank - wrong) / (correct - wrong), 0) if correct > wrong else 0
