"""Compares groups' blanks on the items with a penalty."""

from collections import Counter
from itertools import chain

import numpy as np

from examlens.analysis.data.attributes import MIN_GROUP_SIZE, Grouping, read_groups
from examlens.analysis.penalty.blanks import DECIMALS, PenalizedAnswers
from examlens.analysis.planning.attributes import MAX_DIF_GROUPS
from examlens.core.documents import to_finite
from examlens.core.errors import build_field_error
from examlens.exams.exam import Exam
from examlens.psychometrics.classical.blanks import compute_blank_gap
from examlens.psychometrics.data.arrays import Floats, safe_divide
from examlens.psychometrics.models.definitions import BLANK
from examlens.schemas.job_settings import DifSettings
from examlens.schemas.penalty.results import PenaltyGroup
from examlens.schemas.penalty.settings import PenaltySettings
from examlens.schemas.results.groups import Mean

_FIELD = "penalty_analysis"


def read_penalty_groups(exam: Exam, settings: PenaltySettings) -> Grouping | None:
    if not settings.attribute:
        return None
    exam.contents.check_attribute(settings.attribute, f"{_FIELD}.attribute")
    if not (reference := settings.reference):
        sizes = Counter(filter(None, chain.from_iterable(exam.iter_attribute(settings.attribute))))
        if not sizes:
            raise build_field_error(f"{_FIELD}.attribute", "no examinee has a value")
        reference = min(sizes, key=lambda name: (-sizes[name], name))
    groups = DifSettings.model_construct(attribute=settings.attribute, reference=reference)
    return read_groups(exam, groups, _FIELD, MAX_DIF_GROUPS)


def compare_groups(answers: PenalizedAnswers, grouping: Grouping) -> dict[str, PenaltyGroup]:
    blank_counts = answers.outcomes.count_by_examinee(BLANK, BLANK)
    blank_rates, scores = safe_divide(blank_counts, answers.presented_counts), answers.scores
    halves = answers.compute_corrected_halves()
    masks = [answers.is_present & (grouping.indices == i) for i in range(len(grouping.names))]
    sizes = [int(np.count_nonzero(mask)) for mask in masks]
    comparison_count = sum(size >= MIN_GROUP_SIZE for size in sizes[1:])
    groups = {}
    for index, (name, mask, size) in enumerate(zip(grouping.names, masks, sizes, strict=True)):
        if size < MIN_GROUP_SIZE:
            groups[name] = PenaltyGroup(examinee_count=size, withheld=True)
            continue
        groups[name] = PenaltyGroup(
            examinee_count=size,
            blank_rate=_compute_mean(blank_rates[mask]),
            propensity=_compute_mean(scores["propensity"][mask])
            if "propensity" in scores
            else None,
        )
        if index and sizes[0] >= MIN_GROUP_SIZE:
            rows = np.flatnonzero(mask | masks[0])
            is_focal = mask[rows].astype(np.intp)
            gap = compute_blank_gap(
                blank_rates[rows], answers.strata[rows], is_focal, halves[:, rows]
            )
            update = {
                "blank_gap": to_finite(round(gap.gap, DECIMALS)),
                "blank_gap_se": to_finite(round(gap.se, DECIMALS)),
                "p_value": to_finite(round(gap.p_value, DECIMALS)),
                "max_bias": to_finite(round(gap.max_bias, DECIMALS)),
                "flagged": gap.is_flagged(comparison_count),
            }
            groups[name] = groups[name].model_copy(update=update)
    return groups


def _compute_mean(values: Floats) -> Mean | None:
    values = values[~np.isnan(values)]
    if len(values) < MIN_GROUP_SIZE:
        return None
    se = values.std(ddof=1) / np.sqrt(len(values))
    return Mean(count=len(values), mean=values.mean().round(DECIMALS), se=se.round(DECIMALS))
