"""Classification accuracy and consistency of cut scores, pass marks and grade boundaries.

A form is a distinct set of presented items. Each form is classified separately, and the results are
pooled. A model has one or two traits, and proficiency is always the last.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from examlens.analysis.calibration.documents import build_parameters
from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.data.scores import LOW_PRECISION_DECIMALS, RAW_CUT, get_cut_column
from examlens.analysis.scoring.forms import Form
from examlens.analysis.scoring.score_table import ScoredSection
from examlens.core.documents import to_finite
from examlens.exams.marks import infer_fraction
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.models.definitions import BLANK, WRONG
from examlens.psychometrics.models.parameters import Population
from examlens.psychometrics.models.quadrature import build_scoring_grids
from examlens.psychometrics.models.response_curves import compute_probabilities_along_trait
from examlens.psychometrics.raters.scoring import classify_posteriors
from examlens.psychometrics.scoring.classification import Classification, FormModel, fit_population
from examlens.schemas.results.summary import Decision, DecisionSource
from examlens.schemas.scales import Scale

MIN_EXAMINEES_FOR_DISTRIBUTION = 100  # a smaller cohort uses the calibration's population
_GRID_SPACING = 0.8  # between the points of the proficiency grid, in standard errors
_MAX_ABS_THETA = 100.0  # bound on the absolute value of any proficiency
_PROFICIENCY = -1  # its index among the traits


@dataclass(frozen=True)
class _Cut:
    source: DecisionSource
    column: str
    value: float
    grade: str | None = None
    is_standard: bool = False  # then each form has its own raw cut, and `value` is the modal form's


def describe_decisions(scored: ScoredSection, cut_scores: list[float]) -> list[Decision]:
    # Unlinked forms have no common proficiency scale, so only raw-score cuts apply.
    is_unlinked = bool(scored.scorer.calibration.unlinked_forms)
    valid_columns = ["score"] if is_unlinked else ["score", "scale_score", "proficiency"]
    cuts = [
        cut
        for cut in _iter_cuts(scored, cut_scores)
        if scored.resolve_column(cut.column) in valid_columns
    ]
    if not cuts or not scored.parameters.measured[_PROFICIENCY]:
        return []
    if scored.answers.ratings:
        return list(_iter_rated_decisions(scored, cuts))
    return _Classifier(scored).compute_decisions(cuts)


def _iter_rated_decisions(scored: ScoredSection, cuts: list[_Cut]) -> Iterator[Decision]:
    """With raters, each examinee has their own form, so the posteriors are classified instead.

    They do not apply to a cut on points, or on a scale that is based on points.
    """
    is_scored = ~np.isnan(scored.scores["proficiency"])
    means, sds = (scored.scores[name][is_scored] for name in ("proficiency", "proficiency_se"))
    for cut in cuts if is_scored.any() else ():
        column = scored.resolve_column(cut.column)
        scale = scored.scale if column == "scale_score" else None
        if column == "proficiency" or (scale and scale.basis != "score"):
            theta = _find_cut_proficiency(cut.value, scale)
            yield _build_decision(scored, cut, classify_posteriors(means, sds, theta))


def compute_blank_proportions(answers: SectionAnswers, points: Floats) -> Floats:
    """Compute each item's blanks / (blanks + wrong answers), or 0 if the two earn equal points."""
    blank, wrong = answers.outcome_counts[:, [BLANK, WRONG]].T
    points_differ = points[:, BLANK] != points[:, WRONG]
    return np.asarray(np.where(points_differ, blank / np.maximum(blank + wrong, 1), 0))


def _iter_cuts(scored: ScoredSection, cut_scores: list[float]) -> Iterator[_Cut]:
    reported_column = f"{scored.section.name}_{get_cut_column(has_scale=bool(scored.scale))}"
    yield from (_Cut("cut_scores", reported_column, cut) for cut in cut_scores)
    if rule := scored.plan.settings.pass_rule:
        yield from (_Cut("pass_rule", column, cut) for column, cut in rule.minimums.items())
    if RAW_CUT in scored.scores:
        raw_cut = _get_raw_cut(scored, scored.forms.get_most_frequent()[0])
        yield _Cut("pass_rule", f"{scored.section.name}_score", raw_cut, is_standard=True)
    if grades := scored.plan.settings.grades:
        yield from (_Cut("grades", grades.on, cut, name) for name, cut in grades.minimums.items())


def _get_raw_cut(scored: ScoredSection, form: Form) -> float:
    return float(scored.scores[RAW_CUT][form.examinees[0]])


class _Classifier:
    def __init__(self, scored: ScoredSection) -> None:
        self._scored = scored
        self._forms, self._weights = scored.forms.sample_weighted()
        self._parameters = build_parameters(scored.scorer.calibration, scored.answers.item_ids)
        max_item_count = max(len(form.items) for form in self._forms)
        self._theta = build_scoring_grids(self._parameters, _GRID_SPACING, max_item_count)[
            _PROFICIENCY
        ].theta

    def compute_decisions(self, cuts: list[_Cut]) -> list[Decision]:
        cohort = self._estimate_population()
        by_form = [self._classify(form, cuts, cohort) for form in self._forms]
        return [
            _build_decision(self._scored, cut, Classification.pool(parts, self._weights))
            for cut, parts in zip(cuts, zip(*by_form, strict=True), strict=True)
        ]

    @cached_property
    def _probabilities(self) -> Floats:
        """Shape (responses, items, points of the proficiency grid, points of the other trait)."""
        trait_count = len(self._parameters.model.nodes)
        probabilities = compute_probabilities_along_trait(
            self._parameters, trait_count - 1, self._theta
        )
        if trait_count == 1:
            # A one-trait model treats a blank as wrong, but the two may earn different points. If
            # so, split the probability of a wrong answer by the item's observed counts.
            scored = self._scored
            blank_proportion = compute_blank_proportions(scored.answers, scored.scorer.points)
            probabilities[BLANK] = probabilities[WRONG] * blank_proportion[:, None, None]
            probabilities[WRONG] -= probabilities[BLANK]
        return probabilities

    def _build_form_model(self, form: Form) -> FormModel:
        """Build the model of `form`. It is not cached, so that only one is in memory at a time."""
        scored, items = self._scored, form.items
        probabilities, points = self._probabilities[:, items], scored.scorer.points[items]
        step = scored.answers.marking.compute_score_step() or 1.0
        return FormModel(
            items, self._theta, probabilities, points, offset=scored.compute_offset(form), step=step
        )

    def _estimate_population(self) -> Population:
        """Estimate the distribution of these examinees' proficiency.

        The calibration's population is used unless it is frozen or describes only one of several
        groups. Then a mean and SD are fitted to the raw scores.
        """
        scored, population = self._scored, self._parameters.population
        describes_cohort = not scored.section.frozen and len(self._parameters.populations) == 1
        if describes_cohort or scored.answers.examinee_count < MIN_EXAMINEES_FOR_DISTRIBUTION:
            return population
        likelihoods, weights = [], []
        for form, weight in zip(self._forms, self._weights, strict=True):
            scores, counts = np.unique(scored.scores["score"][form.examinees], return_counts=True)
            likelihoods.append(self._build_form_model(form).compute_likelihoods(scores))
            weights.append(weight * counts / counts.sum())
        return fit_population(
            np.vstack(likelihoods), np.concatenate(weights), self._theta, population
        )

    def _classify(self, form: Form, cuts: list[_Cut], cohort: Population) -> list[Classification]:
        scored = self._scored
        model = self._build_form_model(form)
        classifications = []
        scoring = scored.scorer.estimator.parameters.select_trait(_PROFICIENCY)
        if scored.scorer.group_attribute:
            prior = cohort  # approximates the groups' separate priors
        elif scored.scorer.estimator.is_posterior:
            prior = scoring.population
        else:
            prior = None
        has_score_basis = bool(scored.scale and scored.scale.basis == "score")
        is_eap_sum = scored.scorer.name == "eap_sum"
        table = scored.convert_form(form) if has_score_basis or is_eap_sum else {}
        for cut in cuts:
            column = scored.resolve_column(cut.column)
            if column == "score":
                minimum = _get_raw_cut(scored, form) if cut.is_standard else cut.value
                classifications.append(
                    model.classify_by_raw_score(float(infer_fraction(minimum)), cohort)
                )
                continue
            theta = _find_cut_proficiency(
                cut.value, scored.scale if column == "scale_score" else None
            )
            follows_score = has_score_basis and column == "scale_score"
            raw_cut = None
            if column and (follows_score or is_eap_sum):
                # The score is looked up from the raw score, so the lowest passing row decides.
                raw_cut = float(table["score"][table[column] >= cut.value].min(initial=np.inf))
            classification = model.classify_by_proficiency(theta, cohort, scoring, prior, raw_cut)
            if follows_score:
                error_variance = model.compute_raw_score_error(theta)
                classification = replace(classification, error_variance=error_variance)
            classifications.append(classification)
        return classifications


def _build_decision(scored: ScoredSection, cut: _Cut, classification: Classification) -> Decision:
    scale = scored.scale
    # A scale score's error comes in units of proficiency, which the scale's slope converts.
    unit = scale.slope if scale and scored.resolve_column(cut.column) == "scale_score" else 1
    return Decision(
        source=cut.source,
        column=cut.column,
        cut_score=cut.value,
        grade=cut.grade,
        **describe_classification(classification, unit),
    )


def describe_classification(classification: Classification, unit: float = 1) -> dict[str, Any]:
    """Return the statistics of a `Decision`. `unit` converts the standard error."""
    false_pass = round(classification.false_pass, LOW_PRECISION_DECIMALS)
    false_fail = round(classification.false_fail, LOW_PRECISION_DECIMALS)
    return {
        "standard_error": to_finite(
            round(unit * classification.error_variance**0.5, LOW_PRECISION_DECIMALS)
        ),
        "accuracy": round(1 - false_pass - false_fail, LOW_PRECISION_DECIMALS),
        "consistency": round(classification.consistency, LOW_PRECISION_DECIMALS),
        "false_pass_share": false_pass,
        "false_fail_share": false_fail,
        "expected_pass_share": round(classification.pass_share, LOW_PRECISION_DECIMALS),
    }


def _find_cut_proficiency(cut: float, scale: Scale | None) -> float:
    """Bisect for the lowest proficiency whose rounded and clipped scale score reaches `cut`."""
    if scale is None:
        return float(np.clip(cut, -_MAX_ABS_THETA, _MAX_ABS_THETA))
    low, high = -_MAX_ABS_THETA, _MAX_ABS_THETA
    for _ in range(40):  # narrows the range to under 1e-9
        middle = (low + high) / 2
        if scale.to_scale_scores(np.array([middle]))[0] >= cut:
            high = middle
        else:
            low = middle
    return high
