"""Classification accuracy of the decisions that combine scores, by simulation.

These are a cut on a composite or on the total of several sections, and a whole pass rule. Simulees
have correlated traits, take the exam twice, and are graded by the job's own rules.
"""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from examlens.analysis.data.columns import get_rule_columns
from examlens.analysis.data.scores import (
    COMPOSITE,
    COUNTS,
    LOW_PRECISION_DECIMALS,
    RAW_CUT,
    Scores,
    get_present_mask,
)
from examlens.analysis.grading.rule_evaluation import apply_release_rules
from examlens.analysis.planning.plan import Plan
from examlens.analysis.section.finalization import SectionReport
from examlens.analysis.section.section_data import SectionData
from examlens.analysis.section.simulation import SectionSimulator
from examlens.exams.exam import Exam
from examlens.exams.marks import infer_fraction
from examlens.psychometrics.data.arrays import Bools, Floats
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.release_rules import ReleaseRules
from examlens.schemas.results.summary import (
    ClassificationAccuracy,
    Decision,
    DecisionSource,
    Summary,
)

SIMULEE_COUNT = 10_000
_MIN_COMMON_EXAMINEES = 10  # for the correlation of two sections
_NEAR_CUT_PROPORTION = 0.1  # of the simulees, from whom the standard error is estimated
_TRUE_SCORE_SUBDIVISIONS = 1000  # of a unit of points, since a true score is not a whole number

type _Cut = tuple[DecisionSource, str, float, str | None]  # source, column, value, grade


def describe_rule_accuracy(
    exam: Exam,
    plan: Plan,
    summary: Summary,
    reports: Mapping[str, SectionReport],
    *,
    total: Scores,
    section_scores: Mapping[str, Scores],
) -> dict[str, object]:
    """Return the summary's `decisions` and `pass_rule_accuracy`.

    `total` has the exam's scores, and `section_scores` those of each section with a standard.
    """
    settings = plan.settings
    calibrations = _select_calibrations(plan, reports)
    dependencies = _map_columns_to_sections(plan, summary, calibrations)
    cuts: list[_Cut] = []
    minimums = settings.pass_rule.minimums if settings.pass_rule else {}
    cuts += [("pass_rule", column, value, None) for column, value in minimums.items()]
    if grades := settings.grades:
        cuts += [("grades", grades.on, value, name) for name, value in grades.minimums.items()]
    combined_columns = {*summary.composites, *(["score"] if len(plan.sections) > 1 else [])}
    cuts = [cut for cut in cuts if cut[1] in combined_columns and cut[1] in dependencies]
    columns = {cut[1] for cut in cuts}
    standards = settings.pass_rule.cuts if settings.pass_rule else {}
    rule_columns = [*minimums, *(f"{name}_score" for name in standards)]
    accuracy = _find_single_minimum(summary) if len(rule_columns) == 1 else None
    simulates_rule = bool(rule_columns) and not accuracy and dependencies.keys() >= {*rule_columns}
    if simulates_rule:
        columns.update(rule_columns)
    names = set[str]().union(*(dependencies[column] for column in columns))
    if not names or not get_present_mask(total).any():
        return {"decisions": [], "pass_rule_accuracy": accuracy}
    rules = ReleaseRules(
        composites={
            name: composite
            for name, composite in summary.composites.items()
            if name in dependencies and dependencies[name] <= names
        },
        pass_rule=settings.pass_rule if simulates_rule else None,
    )
    results = _simulate_results(
        exam,
        plan,
        rules,
        {name: calibrations[name] for name in sorted(names)},
        total=total,
        section_scores=section_scores,
    )
    if simulates_rule:
        passed = np.array([scores["passed"] for scores in results])
        accuracy = _compute_accuracy(passed[:, ~np.isnan(passed).any(axis=0)] == 1)
    decisions = [_describe_cut(cut, results) for cut in cuts]
    return {"decisions": list(filter(None, decisions)), "pass_rule_accuracy": accuracy}


def _select_calibrations(
    plan: Plan, reports: Mapping[str, SectionReport]
) -> dict[str, SectionCalibration]:
    """Select the sections whose scores can be simulated from item parameters alone."""
    return {
        section.name: calibration
        for section in plan.sections
        if (calibration := reports[section.name].calibration or section.frozen)
        and "scoring" in plan.settings.steps
        and reports[section.name].summary.estimator
        and not (calibration.unlinked_forms or section.has_raters)
        and any(item.proficiency for item in calibration.items)
    }


def _map_columns_to_sections(
    plan: Plan, summary: Summary, calibrations: Mapping[str, SectionCalibration]
) -> dict[str, set[str]]:
    """Map each column that can be simulated to the sections that it depends on."""
    dependencies = {
        column: {section}
        for column, (section, field) in get_rule_columns(calibrations, ()).items()
        if section is not None and field in ("score", "scale_score", "proficiency")
    }
    scored_names = {section.name for section in plan.sections if section.order.scored}
    if scored_names <= calibrations.keys():
        dependencies["score"] = scored_names
    for name in plan.settings.sort_composites():
        if (weights := summary.composites[name].weights).keys() <= dependencies.keys():
            dependencies[name] = set[str]().union(*(dependencies[column] for column in weights))
    return dependencies


def _find_single_minimum(summary: Summary) -> ClassificationAccuracy | None:
    """Return the accuracy of a rule's only minimum, if the exam's only section has computed it."""
    if len(summary.sections) == 1:
        for decision in next(iter(summary.sections.values())).decisions:
            if decision.source == "pass_rule":
                fields = decision.model_dump(include=set(ClassificationAccuracy.model_fields))
                return ClassificationAccuracy(**fields)
    return None


def _simulate_results(
    exam: Exam,
    plan: Plan,
    rules: ReleaseRules,
    calibrations: Mapping[str, SectionCalibration],
    *,
    total: Scores,
    section_scores: Mapping[str, Scores],
) -> list[Scores]:
    """Return the simulees' results from their true scores, and then from two administrations."""
    rng = np.random.default_rng(0)
    present_indices = np.flatnonzero(get_present_mask(total))
    # A systematic sample by score, which repeats examinees if there are too few.
    ranked_indices = present_indices[np.argsort(total["score"][present_indices], kind="stable")]
    sample = ranked_indices[np.arange(SIMULEE_COUNT) * len(ranked_indices) // SIMULEE_COUNT]
    simulators = {
        section.name: SectionSimulator(SectionData(exam, plan, section), calibration, sample)
        for section in plan.sections
        if (calibration := calibrations.get(section.name))
    }
    traits = _draw_traits(simulators, rng)
    observed_sum = sum(simulator.observed_scores for simulator in simulators.values())
    results = []
    for is_true in (True, False, False):
        sections = {}
        for name, simulator in simulators.items():
            scores = (
                simulator.compute_true_scores(traits[name])
                if is_true
                else simulator.draw_scores(traits[name], rng)
            )
            sections[name] = scores | dict.fromkeys(COUNTS, simulator.is_present)
            if RAW_CUT in section_scores.get(name, {}):
                sections[name][RAW_CUT] = section_scores[name][RAW_CUT][sample]
        simulated: Scores = {name: total[name][sample] for name in ("score", *COUNTS)}
        simulated["score"] += sum(scores["score"] for scores in sections.values()) - observed_sum
        denominator = plan.marking.denominator * _TRUE_SCORE_SUBDIVISIONS
        graded = apply_release_rules(rules, simulated, sections, denominator)
        results.append(graded.scores | {"score": simulated["score"]})
    return results


def _draw_traits(
    simulators: Mapping[str, SectionSimulator], rng: np.random.Generator
) -> dict[str, Floats]:
    """Draw each section's (traits, simulees) from a joint normal distribution."""
    keys = [
        (name, trait)
        for name, simulator in simulators.items()
        for trait in range(len(simulator.parameters.model.nodes))
    ]
    means, sds, estimates = map(
        np.array,
        zip(*(simulators[name].estimate_trait(trait) for name, trait in keys), strict=True),
    )
    correlations = np.full((len(keys), len(keys)), np.nan)
    for first, second in combinations(range(len(keys)), 2):
        pair = estimates[[first, second]]
        pair = pair[:, ~np.isnan(pair).any(axis=0)]
        if keys[first][0] == keys[second][0]:
            correlation = simulators[keys[first][0]].parameters.population.correlation
        elif pair.shape[1] >= _MIN_COMMON_EXAMINEES:
            correlation = np.cov(pair)[0, 1].clip(-1, 1)
        else:
            continue
        correlations[first, second] = correlations[second, first] = correlation
    # Sections without common examinees, such as electives, get the mean correlation.
    is_known = ~np.isnan(correlations)
    correlations[~is_known] = correlations[is_known].mean() if is_known.any() else 0
    np.fill_diagonal(correlations, 1)
    values, vectors = np.linalg.eigh(correlations)
    loadings = vectors * np.sqrt(values.clip(0))
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    z = rng.standard_normal((len(keys), SIMULEE_COUNT // 2))
    traits = means[:, None] + sds[:, None] * (
        loadings @ np.stack([z, -z], 2).reshape(len(keys), -1)
    )
    return {name: traits[[key[0] == name for key in keys]] for name in simulators}


def _describe_cut(cut: _Cut, results: list[Scores]) -> Decision | None:
    source, column, value, grade = cut
    values = np.array([scores.get(COMPOSITE + column, scores["score"]) for scores in results])
    values = values[:, ~np.isnan(values).any(axis=0)]
    accuracy = _compute_accuracy(values.round(9) >= round(float(infer_fraction(value)), 9))
    if accuracy is None:
        return None
    true_values, first, second = values
    standard_error = None
    if true_values.min() <= value <= true_values.max():
        distances = np.abs(true_values - value)
        is_near = distances <= np.quantile(distances, _NEAR_CUT_PROPORTION)
        variance = np.square(first - second)[is_near].mean() / 2
        standard_error = round(float(np.sqrt(variance)), LOW_PRECISION_DECIMALS)
    return Decision(
        source=source,
        column=column,
        cut_score=value,
        grade=grade,
        standard_error=standard_error,
        **accuracy.model_dump(),
    )


def _compute_accuracy(passed: Bools) -> ClassificationAccuracy | None:
    """`passed` is (3, simulees): by the true scores, and in two administrations."""
    if not passed.size:
        return None
    truly_passed, observed = passed[0], passed[1:]
    false_pass, false_fail, consistency, pass_share = (
        round(float(mask.mean()), LOW_PRECISION_DECIMALS)
        for mask in (
            observed & ~truly_passed,
            ~observed & truly_passed,
            observed[0] == observed[1],
            observed,
        )
    )
    return ClassificationAccuracy(
        accuracy=round(1 - false_pass - false_fail, LOW_PRECISION_DECIMALS),
        consistency=consistency,
        false_pass_share=false_pass,
        false_fail_share=false_fail,
        expected_pass_share=pass_share,
    )
