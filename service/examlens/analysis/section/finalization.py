"""Ranks a section's examinees, and assembles its summary and item reports."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from examlens.analysis.data.scores import (
    RAW_CUT,
    Scores,
    add_ranks,
    get_cut_column,
    get_rank_column,
)
from examlens.analysis.items.model_flags import FittedItem, add_model_flags
from examlens.analysis.scoring.decisions import describe_decisions
from examlens.analysis.scoring.score_table import ScoredSection, build_score_tables
from examlens.analysis.section import warnings
from examlens.analysis.section.items import SectionItems
from examlens.analysis.section.model import has_common_scale
from examlens.analysis.section.rater_warnings import check_raters
from examlens.analysis.section.scoring import ModeledSection
from examlens.analysis.section.section_data import SectionData
from examlens.analysis.section.summary import describe_blanks, describe_fit, describe_traits
from examlens.core.documents import to_finite
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.diagnostics.item_fit import (
    FitSums,
    compute_proportion_fit,
    compute_rmsd,
)
from examlens.psychometrics.models.definitions import BLANK
from examlens.psychometrics.scoring.estimator import TraitScores
from examlens.schemas.calibration import ItemParameters, SectionCalibration
from examlens.schemas.results.items import ByTrait, ItemFit, ItemReport, Shares
from examlens.schemas.results.score_table import ScoreTable
from examlens.schemas.results.summary import Caution, CutSummary, SectionSummary


@dataclass(frozen=True)
class SectionReport:
    summary: SectionSummary
    items: dict[int, ItemReport]  # by item index in the exam
    calibration: SectionCalibration | None
    score_tables: list[ScoreTable] = field(default_factory=list)


def finalize_section(
    data: SectionData,
    items: SectionItems,
    scores: Scores,
    *,
    modeled: ModeledSection | None,
    fit: list[FitSums],
) -> tuple[SectionReport, Scores]:
    """Build the section's report. `scores` and `fit` cover all examinees."""
    builder = _ReportBuilder(data, items, scores)
    if modeled:
        builder.add_model(modeled, fit)
        if modeled.has_trait_scores:
            builder.add_trait_scores(modeled)
    model = modeled.model if modeled else None
    builder.warnings += check_raters(
        data.section, data.scored, model.calibration if model else None
    )
    builder.rank(comparable=has_common_scale(model))
    report = SectionReport(
        summary=SectionSummary(**builder.summary | {"warnings": builder.warnings}),
        items=dict(zip(data.section.items, builder.reports, strict=True)),
        calibration=model.calibration if model and model.is_estimated else None,
        score_tables=builder.score_tables,
    )
    return report, builder.scores


class _ReportBuilder:
    """Each step adds to the summary's fields, the warnings, the reports or the scores."""

    def __init__(self, data: SectionData, items: SectionItems, scores: Scores) -> None:
        self.data, self.settings = data, data.section.settings
        self.scores, self.reports = scores, list(items.reports)
        self.score_tables: list[ScoreTable] = []
        self.warnings: list[Caution] = [
            *items.key_warnings,
            *warnings.check_reference(data.plan, data.section),
        ]
        self.summary: dict[str, Any] = {
            "examinee_count": data.answers.examinee_count,
            "item_count": len(data.answers.item_indices),
            "reached_end_count": items.reached_end_count,
            "alpha": items.alpha,
            "blanks": describe_blanks(scores) if data.scored.examinee_count else None,
        }

    def add_model(self, modeled: ModeledSection, fit: list[FitSums]) -> None:
        model_summary, fitted = modeled.model.summary, _build_fitted_items(modeled, fit)
        scale_item_fits = [item.fit for item in fitted[: len(fit[0].response_counts)]]
        self.summary = (
            dict(model_summary)
            | self.summary
            | describe_fit(
                model_summary,
                fit[0],
                scale_item_fits,
                has_raters=bool(self.data.scale_answers.ratings),
            )
        )
        self.warnings += model_summary.warnings
        for row, item in enumerate(fitted):
            self.reports[row] = add_model_flags(self.reports[row], item, self.settings.thresholds)

    def add_trait_scores(self, modeled: ModeledSection) -> None:
        answers, section = self.data.scored, self.data.section
        parameters, scorer = modeled.parameters[0], modeled.scorer
        names = parameters.model.traits
        traits = TraitScores(
            mean=np.array([self.scores[name] for name in names]),
            sd=np.array([self.scores[f"{name}_se"] for name in names]),
            above=np.zeros(0),
        )
        reliabilities, step = (
            scorer.estimator.compute_reliability(traits),
            answers.marking.compute_score_step(),
        )
        self.summary |= describe_traits(parameters, traits, reliabilities, self.scores, step)
        self.summary["estimator"] = section.estimator
        scale, cuts = modeled.scale, modeled.cut_scores
        scored = ScoredSection(self.data.plan, section, answers, scorer, scale, self.scores)
        self.summary["scale"], self.summary["cuts"] = scale, _summarize_cuts(self.scores, cuts)
        if (raw_cuts := self.scores.get(RAW_CUT)) is not None:
            self.summary["raw_cuts"] = np.unique(raw_cuts[~np.isnan(raw_cuts)]).tolist()
        self.summary["decisions"] = describe_decisions(scored, cuts)
        self.warnings += warnings.check_slopes(
            answers.item_ids, parameters, scorer.estimator.parameters
        )
        if not answers.ratings:  # with ratings, neither a score's range nor its conversion is fixed
            self.warnings += warnings.check_cut_reachability(scorer, scale, cuts)
            self.score_tables = build_score_tables(scored)

    def rank(self, *, comparable: bool) -> None:
        self.scores = add_ranks(self.scores, comparable=comparable)
        self.summary["ranked_on"] = get_rank_column(self.scores) if comparable else None
        if self.summary["ranked_on"] == "score":
            answers = self.data.scored
            presented_counts = answers.outcome_counts[:, BLANK:].sum(axis=1).tolist()
            self.warnings += warnings.check_ranking(presented_counts, answers.examinee_count)


def _build_fitted_items(modeled: ModeledSection, fit: list[FitSums]) -> list[FittedItem]:
    """Evaluate the scale items without the pretest items, and the pretest items with all items."""
    calibrated_items = {item.item_id: item for item in modeled.model.calibration.items}
    item_ids, fitted = modeled.data.answers.item_ids, list[FittedItem]()
    for parameters, sums in zip(modeled.fit_parameters, fit, strict=True):
        traits, trials = parameters.model.traits, sums.compute_effective_trials(parameters)
        rmsd, proportions = (
            compute_rmsd(parameters, sums.curves),
            compute_proportion_fit(parameters, sums),
        )
        for row in range(len(fitted), len(sums.response_counts)):
            notes = modeled.model.items[row]
            item_fit = ItemFit(
                observed=_to_proportions(proportions.observed[row]),
                expected=_to_proportions(proportions.expected[row]),
                chi2=to_finite(proportions.chi2[row]),
                degrees_of_freedom=proportions.degrees_of_freedom,
                p_value=to_finite(proportions.p_value[row]),
                rmsd=ByTrait(**dict(zip(traits, map(to_finite, rmsd[:, row]), strict=True))),
                largest_q3=notes.closest_pair,
            )
            fitted.append(
                FittedItem(
                    parameters=calibrated_items.get(item_ids[row]) or ItemParameters(),
                    notes=notes,
                    fit=item_fit,
                    trials=dict(zip(traits, trials[:, row].tolist(), strict=True)),
                )
            )
    return fitted


def _to_proportions(values: Floats) -> Shares:
    blank, wrong, correct = map(to_finite, values)
    return Shares(blank=blank, wrong=wrong, correct=correct)


def _summarize_cuts(scores: Scores, cut_scores: list[float]) -> list[CutSummary]:
    values = scores[get_cut_column(has_scale="scale_score" in scores)]
    return [
        CutSummary(cut_score=cut, reached_count=int((values >= cut).sum())) for cut in cut_scores
    ]
