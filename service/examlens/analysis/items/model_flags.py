"""The rules that flag an item from its calibration and fit. They give `review`, never `reject`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from examlens.analysis.items.flags import get_severity
from examlens.core.documents import Document
from examlens.psychometrics.models.parameters import MAX_SLOPE
from examlens.schemas.calibration import ItemParameters
from examlens.schemas.job_settings import Thresholds
from examlens.schemas.results.items import Flag, ItemFit, ItemPair, ItemReport, ReportedParameters

MISFIT_CRITICAL_VALUE = 1.2  # √n·RMSD rarely exceeds this under a correct model


class EstimateNotes(Document):
    """An item's calibration diagnostics."""

    unstable_traits: list[str]
    constant_traits: list[str]
    closest_pair: ItemPair | None
    closest_pair_beyond_chance: ItemPair | None


@dataclass(frozen=True)
class FittedItem:
    parameters: ItemParameters
    notes: EstimateNotes
    fit: ItemFit
    trials: Mapping[str, int]  # by trait, the number of responses to the item's node

    def get_significant_rmsd(self, trait: str, thresholds: Thresholds) -> float | None:
        """Return the RMSD on `trait`, if it significantly exceeds `thresholds.misfit`."""
        rmsd: float | None = getattr(self.fit.rmsd, trait)
        if rmsd and rmsd > thresholds.misfit + MISFIT_CRITICAL_VALUE / math.sqrt(
            self.trials[trait]
        ):
            return rmsd
        return None


def flag_misfit(item: FittedItem, thresholds: Thresholds) -> Iterator[Flag]:
    if rmsd := item.get_significant_rmsd("proficiency", thresholds):
        message = (
            f"The fitted proficiency curve misses the observed one by {rmsd:.2f}. Compare the "
            "profile with the fitted curve; the parameters describe this item poorly."
        )
        yield Flag(code="misfit", value=rmsd, threshold=thresholds.misfit, message=message)


def flag_local_dependence(item: FittedItem, thresholds: Thresholds) -> Iterator[Flag]:
    pair = item.notes.closest_pair_beyond_chance
    if pair and pair.adjusted_q3 > thresholds.local_dependence:
        yield Flag(
            code="local_dependence",
            value=pair.adjusted_q3,
            threshold=thresholds.local_dependence,
            message=(
                f"Answers to this item and to {pair.item_id} go together more than ability "
                f"explains (Q3 is {pair.adjusted_q3:.2f} above its mean). Check whether one "
                "repeats the other or gives it away; if they share a task, score them as one item."
            ),
            other_item_id=pair.item_id,
        )


def flag_estimation(item: FittedItem, _thresholds: Thresholds) -> Iterator[Flag]:
    if (node := item.parameters.proficiency) and "proficiency" in item.notes.unstable_traits:
        message = (
            "The proficiency estimate ran to its bound. Check whether the item repeats another or "
            "depends on one."
        )
        yield Flag(code="unstable_estimate", value=node.a, threshold=MAX_SLOPE, message=message)
    if "proficiency" in item.notes.constant_traits:
        message = (
            "The answers do not vary on proficiency, so the item is left out of that trait. "
            "Its points still count."
        )
        yield Flag(code="no_variation", value=0, threshold=0, message=message)


RULES = [flag_local_dependence, flag_misfit, flag_estimation]


def _iter_propensity_notes(item: FittedItem, thresholds: Thresholds) -> Iterator[str]:
    if "propensity" in item.notes.unstable_traits:
        yield "The propensity estimate ran to its bound, as it does where blanks go together."
    if "propensity" in item.notes.constant_traits:
        yield "The answers do not vary on propensity, so the item is left out of that trait."
    if rmsd := item.get_significant_rmsd("propensity", thresholds):
        yield f"The fitted propensity curve misses the observed one by {rmsd:.2f}."


def add_model_flags(report: ItemReport, item: FittedItem, thresholds: Thresholds) -> ItemReport:
    """Add the parameters, fit and model flags to a `report` that has its model-free verdict."""
    parameters = ReportedParameters(
        propensity=item.parameters.propensity,
        proficiency=item.parameters.proficiency,
        notes=list(_iter_propensity_notes(item, thresholds)),
    )
    update: dict[str, object] = {"parameters": parameters, "fit": item.fit}
    flags = [flag for rule in RULES for flag in rule(item, thresholds)]
    if flags and report.reached_count:
        update["flags"] = sorted([*report.flags, *flags], key=get_severity)
        update["verdict"] = "reject" if report.verdict == "reject" else "review"
        update["unchecked_reason"] = None
    return report.model_copy(update=update)
