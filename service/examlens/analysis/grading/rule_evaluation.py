"""Applies the release rules: composites, grades, passes and ranks."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from examlens.analysis.data.columns import get_rule_columns
from examlens.analysis.data.imports import get_absent_mask
from examlens.analysis.data.scores import (
    COMPOSITE,
    IMPORT,
    IMPORT_STATUS,
    RAW_CUT,
    RAW_CUT_TOLERANCE,
    TOPIC,
    Scores,
    compute_rank_columns,
    get_present_mask,
)
from examlens.analysis.grading.fraction_array import (
    MILLIONTHS,
    FractionArray,
    apply_weights,
    infer_denominator,
)
from examlens.exams.marks import infer_fraction
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.schemas.release_rules import Composite, Grades, Norm, PassRule, ReleaseRules


@dataclass(frozen=True)
class GradingResult:
    scores: Scores  # composites, `grade` as an index into the grade names, `passed`, and ranks
    composites: dict[str, Composite]  # with the norms that they were standardized by


def apply_release_rules(
    rules: ReleaseRules,
    total: Scores,
    sections: Mapping[str, Scores],
    denominator: int,
    groups: Integers | None = None,
    *,
    composite_floors: Scores | None = None,
) -> GradingResult:
    """Apply `rules`. `denominator` is the marking's; ranks need `groups`, with -1 for no group.

    `composite_floors` has each examinee's minimum for every composite, or NaN for none.
    """
    topics = [name.removeprefix(TOPIC) for name in total if name.startswith(TOPIC)]
    imports = [name.removeprefix(IMPORT) for name in total if name.startswith(IMPORT)]
    sources = get_rule_columns(sections, topics, imports)
    is_present = get_present_mask(total)
    columns = {}
    for name in {column for column, _ in rules.iter_referenced_columns()} & sources.keys():
        section, field = sources[name]
        source = total if section is None else sections[section]
        values = source.get(field, np.full(len(is_present), np.nan)).astype(float)
        if field.startswith(IMPORT):
            absent = get_absent_mask(total[IMPORT_STATUS + name])
            columns[name] = FractionArray.from_floats(values, infer_denominator(values), absent)
            continue
        is_topic = field.startswith(TOPIC)
        absent = np.isnan(values) if is_topic else ~get_present_mask(source)
        is_in_points = is_topic or field == "score"
        columns[name] = FractionArray.from_floats(
            values, denominator if is_in_points else MILLIONTHS, absent
        )
    composites = dict(rules.composites)
    for name in rules.sort_composites():
        composites[name] = _add_norms(composites[name], columns)
        columns[name] = _compute_composite(composites[name], columns, is_present)
        if composite_floors:
            floor = composite_floors[COMPOSITE + name]
            exact_floor = FractionArray.from_floats(
                floor, columns[name].denominator, np.isnan(floor)
            )
            columns[name] = _select_best_elective([columns[name], exact_floor])
    scores: Scores = {COMPOSITE + name: columns[name].to_floats() for name in composites}
    if rules.grades:
        scores["grade"] = _assign_grades(rules.grades, columns[rules.grades.on])
    if rules.pass_rule:
        scores["passed"] = np.where(
            is_present, _evaluate_pass_rule(rules.pass_rule, columns, sections), np.nan
        )
    if rules.ranking and groups is not None:
        scores |= _rank_by_columns([columns[name] for name in rules.ranking.by], groups)
    return GradingResult(scores, composites)


def find_referenced_sections(
    rules: ReleaseRules, sections: Iterable[str], fields: Collection[str] = ()
) -> set[str | None]:
    """Return the sections whose columns `rules` references, restricted to `fields` if given."""
    sources = get_rule_columns(sections, ())
    referenced = (
        sources[column] for column, _ in rules.iter_referenced_columns() if column in sources
    )
    return {section for section, field in referenced if field in fields or not fields}


def _add_norms(composite: Composite, columns: Mapping[str, FractionArray]) -> Composite:
    """Add the cohort's mean and SD for each standardized column that has no norm."""
    if not composite.standardize:
        return composite
    norms = {}
    for name in composite.weights.keys() - composite.norms.keys():
        # Sorted, so that the rounding error does not depend on the order of the examinees.
        if len(values := np.sort(columns[name].to_floats()[columns[name].has_value])):
            norms[name] = Norm.model_construct(
                mean=round(float(values.mean()), 9), sd=round(float(values.std()), 9)
            )
    return composite.model_copy(update={"norms": dict(sorted((composite.norms | norms).items()))})


def _compute_composite(
    composite: Composite, columns: Mapping[str, FractionArray], is_present: Bools
) -> FractionArray:
    def standardize(name: str, column: FractionArray) -> FractionArray:
        if not composite.standardize:
            return column
        norm = composite.norms.get(name, Norm(mean=0, sd=0))
        return FractionArray.from_floats(
            (column.to_floats() - norm.mean) / (norm.sd or np.inf), MILLIONTHS, column.absent
        )

    electives = {name for group in composite.electives for name in group}
    groups = [
        *composite.electives,
        *([name] for name in composite.weights if name not in electives),
    ]
    terms = {}
    for group in groups:
        is_absent_from_all = np.logical_and.reduce([columns[name].absent for name in group])
        for name in group:
            column = columns[name]
            if composite.absent == "zero":
                column = column.fill_zero(is_absent_from_all & is_present)
            terms[name] = standardize(name, column), infer_fraction(composite.weights[name])
    scaled = dict(zip(terms, apply_weights(list(terms.values())), strict=True))
    parts = [_select_best_elective([scaled[name] for name in group]) for group in groups]
    has_value = np.logical_and.reduce([part.has_value for part in parts])
    numerators = np.where(has_value, sum(part.numerators for part in parts), 0)
    total = FractionArray(
        numerators,
        parts[0].denominator,
        has_value,
        np.logical_or.reduce([part.absent for part in parts]),
    )
    return total if composite.decimals is None else total.round(composite.decimals)


def _select_best_elective(electives: list[FractionArray]) -> FractionArray:
    """Return each examinee's maximum over the `electives` that have a value."""
    best, *others = electives
    for other in others:
        is_higher = other.has_value & (~best.has_value | (other.numerators > best.numerators))
        numerators = np.where(is_higher, other.numerators, best.numerators)
        best = replace(
            best,
            numerators=numerators,
            has_value=best.has_value | other.has_value,
            absent=best.absent & other.absent,
        )
    return best


def _assign_grades(grades: Grades, column: FractionArray) -> Floats:
    """Return each examinee's grade index, which is the number of minimums not reached."""
    minimums_missed = np.sum(
        [~column.is_at_least(infer_fraction(minimum)) for minimum in grades.minimums.values()],
        axis=0,
    )
    return np.where(
        column.has_value & (minimums_missed < len(grades.names)), minimums_missed, np.nan
    )


def _evaluate_pass_rule(
    rule: PassRule, columns: Mapping[str, FractionArray], sections: Mapping[str, Scores]
) -> Floats:
    """Return 1 for a pass and 0 for a fail.

    The result is NaN if no minimum fails, but a present examinee has no value in a column of
    `rule`.
    """
    failed, undecided = [], []
    for name, minimum in rule.minimums.items():
        column = columns[name]
        undecided.append(~(column.has_value | column.absent))
        failed.append(~(column.is_at_least(infer_fraction(minimum)) | undecided[-1]))
    for section in rule.cuts:
        column = columns[f"{section}_score"]
        raw_cuts = sections[section].get(RAW_CUT, np.full(len(column.absent), np.nan))
        undecided.append(np.isnan(raw_cuts) & ~column.absent)
        failed.append(~((column.to_floats() >= raw_cuts - RAW_CUT_TOLERANCE) | undecided[-1]))
    return np.where(np.any(failed, axis=0), 0.0, np.where(np.any(undecided, axis=0), np.nan, 1.0))


def _rank_by_columns(columns: list[FractionArray], groups: Integers) -> Scores:
    """Rank within each group by the first column, with later columns as tie-breakers."""
    is_ranked = columns[0].has_value & (groups >= 0)
    groups = groups[is_ranked]
    # The group and the columns are the digits of a mixed-radix integer sort key.
    key = groups.astype(np.int64)
    key_limit = int(groups.max(initial=0)) + 1
    for column in columns:
        values, level = np.unique(column.numerators[is_ranked], return_inverse=True)
        digit = np.where(column.has_value[is_ranked], level + 1, 0)  # an unknown value sorts lowest
        base = len(values) + 1
        if key_limit * base >= 2**62:  # renumber the keys from 0, so that they cannot overflow
            _, key = np.unique(key, return_inverse=True)
            key_limit = len(key)
        key = key * base + digit
        key_limit *= base
    return compute_rank_columns(is_ranked, key, groups)
