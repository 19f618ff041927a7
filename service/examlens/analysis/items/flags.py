"""The model-free rules that flag an item and assign its verdict.

Each rule requires both a minimum effect size and statistical significance.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import get_args

from examlens.analysis.items.key_check import MODERATE_Z, STRONG_Z, KeyCheck
from examlens.analysis.items.messages import format_credit_message
from examlens.psychometrics.classical.dif import MODERATE_SMD
from examlens.schemas.job_settings import Thresholds
from examlens.schemas.results.items import Flag, FlagCode, ItemReport

# `low_discrimination` needs a slope significantly below the threshold plus this margin.
MIN_ACCEPTABLE_SLOPE = 0.2
MAX_GUESSING_PROPORTION = 1 / 3  # the proportion correct that guessing alone can produce
DIF_P_VALUE = 0.0002  # 1% over the approximately 50 comparisons of a section
SMALL_COHORT_SIZE = 200  # examinees; with fewer, most tests have low power
REVERSED_SLOPE = -0.5  # a difficult item's slope may be negative, but not below this


@dataclass(frozen=True)
class FlagContext:
    """An item's report and the other inputs of the rules. NaN represents a missing value."""

    report: ItemReport
    median_blank_proportion: float  # of the section's median item
    blank_proportion_sd: float  # a robust SD of the section's blank proportions
    is_section_key_suspect: bool  # whether the section's key as a whole may be wrong
    slope_se: float = math.nan
    non_monotonicity: float = math.nan
    non_monotonicity_z: float = math.nan
    key: KeyCheck | None = None

    def with_report_fields(self, **fields: object) -> FlagContext:
        return replace(self, report=self.report.model_copy(update=fields))

    @property
    def extreme_quartile_means(self) -> tuple[float, float]:
        """The proportion correct in the approximate bottom and top quartiles. Needs a profile."""
        assert self.report.profiles and self.report.profiles.conditional
        proportions = [y for _, y in self.report.profiles.conditional.points]  # of similar weight
        quartile_size = max(round(len(proportions) / 4), 1)
        return fmean(proportions[:quartile_size]), fmean(proportions[-quartile_size:])

    @property
    def reached_count(self) -> int:
        return self.report.reached_count

    @property
    def has_partial_credit(self) -> bool:
        """Whether any examinee earned partial credit, which changes the messages."""
        categories = self.report.statistics.categories if self.report.statistics else []
        return any(0 < category.mean_credit < 1 for category in categories)

    def compute_credit_z(self, proportion: float, bound: float, sample_size: float) -> float:
        """Compute z of a mean credit against `bound`, allowing for partial credit's lower
        variance."""
        z = _compute_proportion_z(proportion, bound, sample_size)
        statistics = self.report.statistics
        if (
            self.has_partial_credit
            and statistics
            and statistics.credit_sd
            and statistics.share_correct
        ):
            mean = statistics.share_correct
            return z * math.sqrt(mean * (1 - mean)) / statistics.credit_sd
        return z


def _compute_proportion_z(proportion: float, bound: float, sample_size: float) -> float:
    """Compute z of `proportion` against `bound`."""
    return (proportion - bound) / math.sqrt(max(bound * (1 - bound), 1e-9) / sample_size)


def flag_miskey(context: FlagContext, thresholds: Thresholds) -> Iterator[Flag]:
    if context.key:
        yield from context.key.iter_flags(thresholds.possible_miskey)


def flag_profile_shape(context: FlagContext, thresholds: Thresholds) -> Iterator[Flag]:
    slope = context.report.statistics.discrimination if context.report.statistics else None
    if slope is None:
        return
    acceptable_slope = thresholds.low_discrimination + MIN_ACCEPTABLE_SLOPE
    code: FlagCode
    if (
        context.non_monotonicity >= thresholds.non_monotone
        and context.non_monotonicity_z > STRONG_Z
    ):
        code, value, threshold = "non_monotone", context.non_monotonicity, thresholds.non_monotone
    elif slope <= thresholds.negative_discrimination and slope < -STRONG_Z * context.slope_se:
        code, value, threshold = (
            "negative_discrimination",
            slope,
            thresholds.negative_discrimination,
        )
    elif (
        slope < thresholds.low_discrimination
        and slope < acceptable_slope - MODERATE_Z * context.slope_se
    ):
        code, value, threshold = "low_discrimination", slope, thresholds.low_discrimination
    else:
        return
    bottom_mean, top_mean = context.extreme_quartile_means
    message = format_credit_message(
        code,
        has_partial_credit=context.has_partial_credit,
        bottom_mean=bottom_mean,
        top_mean=top_mean,
    )
    yield Flag(code=code, value=value, threshold=threshold, message=message)


def flag_difficulty(context: FlagContext, thresholds: Thresholds) -> Iterator[Flag]:
    statistics = context.report.statistics
    if not statistics or (proportion := statistics.share_correct) is None:
        return
    if (
        context.compute_credit_z(proportion, thresholds.too_easy, context.reached_count)
        > MODERATE_Z
    ):
        message = format_credit_message(
            "too_easy", has_partial_credit=context.has_partial_credit, mean=proportion
        )
        yield Flag(
            code="too_easy", value=proportion, threshold=thresholds.too_easy, message=message
        )
    elif (
        context.compute_credit_z(proportion, thresholds.too_hard, context.reached_count)
        < -MODERATE_Z
    ):
        message = format_credit_message(
            "too_hard", has_partial_credit=context.has_partial_credit, mean=proportion
        )
        yield Flag(
            code="too_hard", value=proportion, threshold=thresholds.too_hard, message=message
        )
    elif proportion < MAX_GUESSING_PROPORTION and statistics.discrimination is not None:
        _, top_mean = context.extreme_quartile_means
        is_flat = statistics.discrimination < 2 * MIN_ACCEPTABLE_SLOPE
        if (
            is_flat
            and context.compute_credit_z(
                top_mean, MAX_GUESSING_PROPORTION, context.reached_count / 4
            )
            < -STRONG_Z
        ):
            message = format_credit_message(
                "too_hard_for_top_quartile",
                has_partial_credit=context.has_partial_credit,
                top_mean=top_mean,
            )
            yield Flag(
                code="too_hard", value=top_mean, threshold=MAX_GUESSING_PROPORTION, message=message
            )


def flag_omission(context: FlagContext, thresholds: Thresholds) -> Iterator[Flag]:
    if not context.report.statistics or (proportion := context.report.blank_share) is None:
        return
    threshold = context.median_blank_proportion + max(
        thresholds.high_omission, 4 * context.blank_proportion_sd
    )
    if (
        threshold < 1
        and _compute_proportion_z(proportion, threshold, context.reached_count) > MODERATE_Z
    ):
        message = (
            f"{proportion:.0%} left this blank, against "
            f"{context.median_blank_proportion:.0%} for the "
            "section's median item. Check its length, its place in the booklet and its printing."
        )
        yield Flag(code="high_omission", value=proportion, threshold=threshold, message=message)


def flag_dif(context: FlagContext, thresholds: Thresholds) -> Iterator[Flag]:
    for dif in context.report.dif:
        if dif.delta is not None:
            effect_size, threshold = dif.delta, thresholds.dif
            description = "get this right" if dif.on == "correctness" else "leave this blank"
            description += " more often" if effect_size > 0 else " less often"
        else:
            # One threshold serves both measures: Δ = 1 and `MODERATE_SMD` both start class B.
            effect_size, threshold = dif.smd or 0.0, thresholds.dif * MODERATE_SMD
            description = f"earn {'higher' if effect_size > 0 else 'lower'} marks on this"
        if abs(effect_size) >= threshold and dif.p_value < DIF_P_VALUE:
            message = (
                f"Examinees in group {dif.group} {description} than comparable ones in "
                "the reference "
                f"group (class {dif.ets_class}). Look for content that favours one of them."
            )
            yield Flag(code="dif", value=effect_size, threshold=threshold, message=message)


RULES: list[Callable[[FlagContext, Thresholds], Iterator[Flag]]] = [
    flag_miskey,
    flag_profile_shape,
    flag_difficulty,
    flag_omission,
    flag_dif,
]


def get_severity(flag: Flag) -> tuple[int, float]:
    """Return a sort key that puts the most severe flag first."""
    return get_args(FlagCode).index(flag.code), -abs(flag.value - flag.threshold)


def assign_verdict(context: FlagContext, thresholds: Thresholds) -> ItemReport:
    flags = sorted((flag for rule in RULES for flag in rule(context, thresholds)), key=get_severity)
    if flags:
        verdict = "reject" if _should_reject(context, flags, thresholds) else "review"
        return context.with_report_fields(flags=flags, verdict=verdict).report
    reason = _explain_unchecked(context)
    return context.with_report_fields(
        verdict="unchecked" if reason else "ok", unchecked_reason=reason
    ).report


def _should_reject(context: FlagContext, flags: list[Flag], thresholds: Thresholds) -> bool:
    if not context.key:
        return False
    return context.key.is_certainly_miskeyed(thresholds.possible_miskey) or any(
        flag.code == "negative_discrimination"
        and (flag.value < REVERSED_SLOPE or not context.key.may_be_difficult)
        for flag in flags
    )


def _explain_unchecked(context: FlagContext) -> str | None:
    if not context.reached_count:
        return "No examinee met this item."
    if not context.report.profiles:
        return "The job left out the `profiles` step, which finds miskeyed and weak items."
    if context.is_section_key_suspect:
        return "Each item is judged against the others, and the section's key is in doubt."
    if not context.report.profiles.conditional:
        return "Scores on the section's other items vary too little to judge this one against."
    if (
        context.has_partial_credit
        and context.report.statistics
        and not context.report.statistics.credit_sd
    ):
        return "Everyone has the same mark, so it cannot be compared with their other marks."
    if context.key and not context.key.is_confirmed:
        return (
            f"With {context.reached_count} examinees, these answers could as well come from a "
            f"wrong key. Check the key by hand; {_describe_required_sample(context)}."
        )
    if (
        context.has_partial_credit
        and context.reached_count < SMALL_COHORT_SIZE
        and not _has_positive_item_rest_correlation(context)
    ):
        return (
            f"With {context.reached_count} examinees, these marks could as well be unrelated to "
            f"ability. Check the marking by hand; {_describe_required_sample(context)}."
        )
    return None


def _describe_required_sample(context: FlagContext) -> str:
    if context.reached_count < SMALL_COHORT_SIZE / 2:
        return f"about {SMALL_COHORT_SIZE} examinees would usually tell"
    return f"{4 * context.reached_count} examinees would halve the uncertainty"


def _has_positive_item_rest_correlation(context: FlagContext) -> bool:
    correlation = (
        context.report.statistics.item_rest_correlation if context.report.statistics else None
    )
    return (correlation or 0) * math.sqrt(context.reached_count) > MODERATE_Z
