"""The no-detriment rule: raises a job's results to floors from earlier versions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from examlens.analysis.data.scores import (
    COUNTS,
    PROBABILITY_ABOVE_PREFIX,
    RAW_CUT,
    Scores,
    add_ranks,
    get_cut_column,
    has_scale_scores,
)
from examlens.analysis.grading.rule_evaluation import apply_release_rules
from examlens.analysis.publication.results import (
    PROTECTED,
    RELEASE,
    SECTION,
    TOTALS,
    ResultSet,
    Tables,
)
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.schemas.release_rules import Composite, ReleaseRules
from examlens.schemas.results.summary import Summary

# The columns that describe a score, and are therefore retained with it.
_DEPENDENT_COLUMNS = {
    "score": (*COUNTS, RAW_CUT),  # a standard's raw cut applies only to points under its own key
    "scale_score": ("scale_score_se",),
    "proficiency": ("proficiency_se",),
}


@dataclass(frozen=True)
class Floor:
    """The examinees at `examinee_indices` get at least the rows of `results` at `row_indices`."""

    results: ResultSet
    row_indices: Integers
    examinee_indices: Integers


@dataclass(frozen=True)
class GradingInputs:
    """What `apply_release_rules` needs to grade the protected scores."""

    composites: dict[str, Composite]  # with the job's norms
    denominator: int  # represents the points of every version exactly
    rank_groups: Integers
    earlier_rules: Sequence[ReleaseRules]  # of each version that a floor can come from


def find_incomparable_settings(
    previous: ResultSet, previous_summary: Summary, current: ResultSet, summary: Summary
) -> Iterator[str]:
    """Yield each reason why a published value has no counterpart on the same scale in `current`."""
    for label in previous.protectable_columns:
        if label not in current.protectable_columns:
            yield f"the publication reports `{label}`, and the job does not"
    old_grades, new_grades = previous.settings.grades, current.settings.grades
    if old_grades and new_grades and old_grades.names != new_grades.names:
        yield f"the job's grades are {new_grades.names}, and the published ones {old_grades.names}"
    for name, section in previous_summary.sections.items():
        old, new = section.scale, name in summary.sections and summary.sections[name].scale
        if old and new and (old.slope, old.intercept) != (new.slope, new.intercept):
            yield f"the scale of section '{name}' has another `slope` or `intercept`"
    for name, composite in previous.settings.composites.items():
        other = current.settings.composites.get(name, composite)
        if composite.model_dump(exclude={"norms"}) != other.model_dump(exclude={"norms"}):
            yield f"the composite '{name}' has another definition"


def compute_overlay(job: ResultSet, floors: Sequence[Floor], inputs: GradingInputs) -> Tables:
    """Return the columns in which the official results differ from `job`, with `PROTECTED` flags.

    Composites, grades, passes and ranks are recomputed from the protected scores, so that examinees
    with equal official scores are treated equally. Only ranks and percentiles can then fall.
    """
    official = job.apply_overlay({})  # copies the dicts; columns are copied before each write
    for floor in floors:
        _raise_to_floor(official, floor)
    if not _find_protected(official, job):
        return {}
    for name, scores in official.tables.items():
        if name != RELEASE and scores["rank"].any():
            scores |= add_ranks(scores)
    if release := official.tables.get(RELEASE):
        # A minimum that was lowered for an annulled item must not apply to a protected score,
        # which still includes that item's points.
        changed_rules = {
            name: None
            for name in ("grades", "pass_rule")
            for earlier in inputs.earlier_rules
            if getattr(earlier, name) != getattr(job.settings, name)
        }
        rules = job.settings.model_copy(update={"composites": inputs.composites, **changed_rules})
        regraded = apply_release_rules(
            rules,
            official.tables[TOTALS],
            official.sections,
            inputs.denominator,
            inputs.rank_groups,
            composite_floors=release,
        ).scores
        protectable_names = {name for _, name in job.protectable_columns.values()}
        for name, column in regraded.items():
            if name in protectable_names:
                column = np.where(_is_better(name, column, release[name]), column, release[name])
            release[name] = column
    overlay = {
        table: {
            name: column
            for name, column in scores.items()
            if not np.array_equal(column, job.tables[table][name], equal_nan=True)
        }
        for table, scores in official.tables.items()
    }
    return overlay | {PROTECTED: _find_protected(official, job)}


def _is_better(name: str, candidate: Floats, reference: Floats) -> Bools:
    """Compare two columns called `name`. Any value is better than NaN, except a fail."""
    if name == "passed":
        return np.asarray((candidate == 1) & (reference != 1))
    is_higher = candidate < reference if name == "grade" else candidate > reference
    return np.asarray(is_higher | (np.isnan(reference) & ~np.isnan(candidate)))


def _raise_to_floor(official: ResultSet, floor: Floor) -> None:
    for label, (table, name) in official.protectable_columns.items():
        if label not in floor.results.protectable_columns:
            continue
        source, target = floor.results.tables[table], official.tables[table]
        mask = _is_better(
            name, source[name][floor.row_indices], target[name][floor.examinee_indices]
        )
        if not mask.any():
            continue
        for copied_name in (name, *_list_dependent_columns(official, floor.results, table, name)):
            if copied_name in source and copied_name in target:
                values = source[copied_name][floor.row_indices[mask]]
                column = target[copied_name].astype(np.result_type(target[copied_name], values))
                column[floor.examinee_indices[mask]] = values
                target[copied_name] = column


def _list_dependent_columns(
    official: ResultSet, source: ResultSet, table: str, name: str
) -> list[str]:
    names = list(_DEPENDENT_COLUMNS.get(name, ()))
    if not table.startswith(SECTION):
        return names
    scores, section = official.tables[table], table.removeprefix(SECTION)
    if name == "scale_score" and f"{section}_proficiency" not in official.reported_columns:
        names += ["proficiency", "proficiency_se"]
    old_cuts, new_cuts = (
        results.settings.get_cuts_by_section([section]) for results in (source, official)
    )
    if name == get_cut_column(has_scale_scores(scores)) and old_cuts == new_cuts:
        names += [column for column in scores if column.startswith(PROBABILITY_ABOVE_PREFIX)]
    return names


def _find_protected(official: ResultSet, job: ResultSet) -> Scores:
    """Flag, by label, the examinees whose official value is better than the job's."""
    masks = {
        label: _is_better(name, official.tables[table][name], job.tables[table][name])
        for label, (table, name) in job.protectable_columns.items()
    }
    return {label: mask.astype(np.uint8) for label, mask in masks.items() if mask.any()}
