"""Warnings about a section's results. Their messages are stored and shown in reports."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from examlens.analysis.data.forms import has_several_forms
from examlens.analysis.items.key_shift import find_key_shift
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.analysis.scoring.scorer import SectionScorer
from examlens.exams.marks import infer_fraction
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.models.parameters import MAX_CORRELATION, Parameters
from examlens.psychometrics.raters.calibration import FacetCalibration, find_identified_items
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.summary import Caution, Dimensionality
from examlens.schemas.scales import Scale

MIN_EXAMINEES = {"1pl": 100, "3pl": 500}  # for parameters to be relied on; 200 for other models
MIN_ITEMS = 3  # with fewer, the slopes are not identified
# A key shifted by one row gives an alpha near 0. So can sampling error in a smaller data set.
MIN_ALPHA, ALPHA_ITEMS, ALPHA_EXAMINEES = 0.2, 8, 50
_MAX_LISTED_IDS = 20


def check_estimation(estimate: Calibration, examinee_count: int) -> Iterator[Caution]:
    parameters = estimate.parameters
    if not estimate.converged and parameters.active_mask.any():
        message = "Calibration did not reach a maximum. Do not release these trait scores."
        yield Caution(code="not_converged", message=message)
    if examinee_count < (min_count := MIN_EXAMINEES.get(parameters.model.name, 200)):
        message = (
            f"Too few examinees ({examinee_count}) for reliable parameters; "
            f"{parameters.model.name} wants "
            f"{min_count} or more. Prefer the rule-based score, or a frozen calibration."
        )
        yield Caution(code="too_few_examinees", message=message)
    for trait, active_count in zip(
        parameters.model.traits, parameters.active_mask.sum(axis=1), strict=True
    ):
        if active_count == 0:
            message = f"No item's answers vary on {trait}, so there are no {trait} scores."
            yield Caution(code="no_variation", message=message)
        elif active_count < MIN_ITEMS and not _has_identified_slopes(estimate):
            message = f"Too few items ({active_count}) vary on {trait} to tell their slopes."
            yield Caution(code="too_few_items", message=message)
    if abs(parameters.population.correlation) > MAX_CORRELATION - 1e-6:
        message = f"The correlation ran to its bound of ±{MAX_CORRELATION}: the traits act as one."
        yield Caution(code="extreme_correlation", message=message)


def _has_identified_slopes(estimate: Calibration) -> bool:
    if not isinstance(estimate, FacetCalibration):
        return False
    return len(find_identified_items(estimate.data.ratings)) > 0


def check_consistency(alpha: float, item_count: int, examinee_count: int) -> Iterator[Caution]:
    if alpha < MIN_ALPHA and item_count >= ALPHA_ITEMS and examinee_count >= ALPHA_EXAMINEES:
        message = (
            f"The items hardly agree (alpha = {alpha:.2f}), so neither verdicts nor scores can be "
            "trusted. Check that the key is this section's, and has not slipped by a row."
        )
        yield Caution(code="inconsistent_items", message=message)


def check_dimensionality(dimensionality: Dimensionality | None) -> Iterator[Caution]:
    if dimensionality and dimensionality.second_dimension:
        others = _format_ids(dimensionality.negative_item_ids) or "the other items"
        message = (
            f"{dimensionality.message} Examinees who do well on "
            f"{_format_ids(dimensionality.positive_item_ids)} do less "
            f"well on {others} than their score suggests, and the reverse. One score blends the "
            "two; consider a section or a topic for each."
        )
        item_ids = dimensionality.positive_item_ids + dimensionality.negative_item_ids
        yield Caution(code="second_dimension", message=message, item_ids=item_ids)


def check_key_shift(plan: Plan, section: SectionPlan, mark_counts: Integers) -> Iterator[Caution]:
    """`mark_counts` covers the whole exam, since a shift continues across sections."""
    shift = find_key_shift(plan.marking, mark_counts, len(plan.scheme.rules.choices))
    if shift and not set(shift.items).isdisjoint(section.items):
        item_ids = [plan.scheme.items[item_index].item_id for item_index in shift.items]
        rows = "one row" if abs(shift.offset) == 1 else f"{abs(shift.offset)} rows"
        message = (
            f"The key seems to have slipped by {rows}. From {item_ids[0]} to {item_ids[-1]}, the "
            f"most popular answer is the key that stands {rows} further "
            f"{'down' if shift.offset > 0 else 'up'}. Correct the key before any result is used."
        )
        yield Caution(code="slipped_key", message=message, item_ids=item_ids)


def check_reference(plan: Plan, section: SectionPlan) -> Iterator[Caution]:
    """Warn of keys and points that differ from those of the calibration in use."""
    if section.link and (rekeyed := section.link.rekeyed):
        message = (
            f"The earlier calibration has another key for {_format_ids(rekeyed)}. Such an item is "
            "no anchor, and is estimated anew."
        )
        yield Caution(code="key_differs", message=message, item_ids=rekeyed)
    if section.frozen and (frozen_points := plan.frozen_points):
        frozen_item_points = {
            item.item_id: _to_fractions(item.get_points(frozen_points))
            for item in section.frozen.items
        }
        items = (plan.scheme.items[item_index] for item_index in section.order.scored)
        dataset_points = plan.scheme.rules.points
        if differing := [
            item.item_id
            for item in items
            if _to_fractions(item.get_points(dataset_points)) != frozen_item_points[item.item_id]
        ]:
            message = (
                f"The calibration has other points for {_format_ids(differing)}. `score` follows "
                "the dataset's, so it differs from what live scoring gives. So does a scale score "
                "with the basis `score`."
            )
            yield Caution(code="points_differ", message=message, item_ids=differing)


def check_dropped_rules(plan: Plan) -> Iterator[Caution]:
    for field in plan.dropped_rules:
        message = (
            f"The calibration's `{field}` was not applied: an equated job inherits a rule only if "
            "it depends on nothing but the scale scores or proficiencies of sections with the same "
            f"name and scale. Set `{field}` in the job."
        )
        yield Caution(code="rule_not_inherited", message=message)


def build_superseded_warning(revision: int, item_ids: list[str]) -> Caution:
    message = (
        f"These scores follow a key that has been superseded: revision {revision} of the exam "
        f"changes {_format_ids(item_ids)}. Score with the calibration of a job on that revision."
    )
    return Caution(code="key_superseded", message=message, item_ids=item_ids)


def check_slopes(item_ids: list[str], fitted: Parameters, scored: Parameters) -> Iterator[Caution]:
    if excluded_ids := [
        item_ids[item_index]
        for item_index in np.flatnonzero(
            fitted.active_mask[-1, : len(item_ids)] & ~scored.active_mask[-1]
        )
    ]:
        message = (
            f"Proficiency leaves out {_format_ids(excluded_ids)}: with a negative slope, "
            "an item would punish those who gave its key. Its points still count. Check the key."
        )
        yield Caution(code="negative_slope", message=message, item_ids=excluded_ids)


def check_linkage(calibration: SectionCalibration) -> Iterator[Caution]:
    if forms := calibration.unlinked_forms:
        message = (
            f"No item or examinee links the section's {len(forms)} forms (those of "
            f"{_format_ids([form[0] for form in forms])}), so they have no common scale. Each was "
            "calibrated on its own, and proficiency compares examinees only within a form. There "
            "are no scale scores, cuts or ranks. Give the forms common items, or a section each."
        )
        yield Caution(code="unlinked_forms", message=message)


def check_ranking(presented_counts: Sequence[int], examinee_count: int) -> Iterator[Caution]:
    """Check a section's ranks on points. `presented_counts` has one count per item."""
    if has_several_forms(presented_counts, examinee_count):
        message = (
            "Examinees were administered different items, and are ranked on their points, which "
            "favors those with more or easier items. Give the section a `scale`. If the exam's "
            "regulations compare such points, set `allow_different_items` to true."
        )
        yield Caution(code="different_items", message=message)
    elif any(0 < count < examinee_count for count in presented_counts):
        message = (
            "A few examinees were not presented every item. They earn no points on those items, "
            "and are ranked with everyone else. Check that their sheets are complete."
        )
        yield Caution(code="incomplete_sheets", message=message)


def check_cut_reachability(
    scorer: SectionScorer, scale: Scale | None, cut_scores: Sequence[float]
) -> Iterator[Caution]:
    if not cut_scores:
        return
    worst, best = scorer.compute_score_range(scale)
    for cut in cut_scores:
        if cut <= worst or cut > best:
            message = (
                f"The cut {cut:.10g} decides nothing: a sheet with no right answer gets "
                f"{worst:.6g}, and a perfect one {best:.6g}."
            )
            yield Caution(code="cut_out_of_reach", message=message)


def _to_fractions(points: Sequence[float]) -> list[Fraction]:
    return [infer_fraction(amount) for amount in points]


def _format_ids(item_ids: Sequence[str]) -> str:
    more = f" and {len(item_ids) - _MAX_LISTED_IDS} more" if len(item_ids) > _MAX_LISTED_IDS else ""
    return ", ".join(item_ids[:_MAX_LISTED_IDS]) + more
