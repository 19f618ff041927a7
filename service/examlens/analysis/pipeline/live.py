"""Scores a few answer sheets against a calibration, with the same functions as a job."""

from collections.abc import Sequence

from examlens.analysis.calibration.link_precision import check_link_precision
from examlens.analysis.data.ratings import SectionRatings
from examlens.analysis.data.responses import encode_responses
from examlens.analysis.data.scores import RAW_CUT, Scores, compute_rule_scores
from examlens.analysis.grading.rule_evaluation import apply_release_rules
from examlens.analysis.planning.plan import ItemOrder
from examlens.analysis.scoring.live_ratings import read_ratings
from examlens.analysis.scoring.raw_cuts import compute_examinee_cuts
from examlens.analysis.scoring.rows import ScoreBatch
from examlens.analysis.scoring.scorer import SectionScorer
from examlens.analysis.scoring.sheet_reader import SheetReader
from examlens.analysis.scoring.topics import compute_topic_scores
from examlens.analysis.section.rater_warnings import check_new_raters
from examlens.core.errors import build_field_error
from examlens.exams.marking import Marking
from examlens.exams.ratings import ADJUSTED_POINTS_DENOMINATOR, Rating, RatingTable
from examlens.exams.uploads.answer_sheets import AnswerSheet
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.results.raters import find_rater_conflict
from examlens.schemas.results.summary import Caution
from examlens.schemas.scales import choose_cut_scale


class LiveScorer:
    """Precomputes everything that does not depend on the answers."""

    def __init__(self, calibration: CalibrationDocument) -> None:
        self._reader, self._rules = SheetReader(calibration), calibration
        scheme = self._reader.scheme
        self._topics = scheme.get_topic_indices()
        self._scored_indices, self._section_indices = (
            scheme.get_scored_indices(),
            scheme.get_section_indices(),
        )
        self._orders = {
            name: ItemOrder.from_scheme(scheme, item_indices)
            for name, item_indices in self._section_indices.items()
        }
        self._scorers = {
            name: SectionScorer(
                section,
                [scheme.items[item_index] for item_index in self._orders[name].scored],
                scheme.rules.points,
                section.estimator,
            )
            for name, section in calibration.sections.items()
        }
        self._default_bases = {
            name: calibration.choose_section_basis(name) for name in calibration.sections
        }
        self.warnings = [
            _prefix_section(name, warning)
            for name, section in calibration.sections.items()
            for warning in check_link_precision(section)
        ]

    def check_raters(
        self, sheets: Sequence[AnswerSheet], ratings: Sequence[Rating]
    ) -> list[Caution]:
        """Return warnings that state what `score` assumes of raters whom the calibration lacks."""
        warnings = []
        for name, scorer in self._scorers.items():
            calibration = scorer.calibration
            if not (ratings or calibration.raters):
                continue
            item_ids = {item.item_id for item in calibration.items}
            rater_ids = sorted(
                {rating.rater_id for rating in ratings if rating.item_id in item_ids}
            )
            marked_ids = [
                item_id for sheet in sheets for item_id, mark in sheet.answers.items() if mark
            ]
            warnings += [
                _prefix_section(name, warning)
                for warning in check_new_raters(calibration, rater_ids, marked_ids)
            ]
        return warnings

    def score(
        self,
        sheets: Sequence[AnswerSheet],
        cut_scores: Sequence[float],
        ratings: Sequence[Rating] = (),
    ) -> ScoreBatch:
        section_ratings: dict[str, SectionRatings] = {}
        if ratings:
            sheets, table = read_ratings(self._reader.scheme, sheets, ratings)
            section_ratings = self._split_ratings(table)
        marking, marks = self._reader.read(sheets)
        marking = marking.refine_units(ADJUSTED_POINTS_DENOMINATOR if ratings else 1)
        marks = self._reader.absence.clear_absent(marks, self._section_indices.values())
        outcomes, sections = marking.to_outcomes(marks), {}
        for name, item_indices in self._section_indices.items():
            scored = outcomes.select(self._orders[name].scored)
            sections[name] = compute_rule_scores(
                marking.select(item_indices), marks.select(item_indices), scored
            )
            sections[name] |= self._compute_trait_scores(
                name,
                sheets,
                marking,
                marks,
                cut_scores,
                section_ratings.get(name),
                sections[name]["score"],
            )
            if (cut := self._rules.get_standard_cut(name)) and self._orders[name].scored:
                indices = [*self._orders[name].scored, *self._orders[name].annulled]
                sections[name][RAW_CUT] = compute_examinee_cuts(
                    cut,
                    self._scorers[name],
                    self._rules.rules.points,
                    marking.select(indices),
                    marks.select(indices),
                )
        total = compute_rule_scores(marking, marks, outcomes.select(self._scored_indices))
        total |= compute_topic_scores(self._topics, marking, marks, outcomes)
        for name, rated in section_ratings.items():
            if (raters := self._scorers[name].raters).adjusts_points:
                adjustments = raters.compute_adjustments(rated).renumber_items(
                    self._orders[name].scored
                )
                total = adjustments.add_to_totals(total, marking.denominator, self._topics)
        grading_scores = apply_release_rules(
            self._rules, total, sections, marking.denominator
        ).scores
        ids = [sheet.examinee_id for sheet in sheets]
        return ScoreBatch(
            ids,
            total,
            sections,
            cut_scores=dict.fromkeys(sections, cut_scores),
            release=grading_scores,
            rules=self._rules,
        )

    def _split_ratings(self, table: RatingTable) -> dict[str, SectionRatings]:
        """Return the ratings of the scored items, for each section that has any."""
        rater_items, sections = set(table.ratings.items.tolist()), {}
        for name, order in self._orders.items():
            if rater_items.isdisjoint(order.scored):
                continue
            calibration = self._scorers[name].calibration
            if conflict := find_rater_conflict(calibration.rated_model, calibration.estimator):
                raise build_field_error("ratings", f"section '{name}': {conflict[1]}")
            sections[name] = SectionRatings.from_exam(table, rater_items, order.scored)
        return sections

    def _compute_trait_scores(
        self,
        section: str,
        sheets: Sequence[AnswerSheet],
        marking: Marking,
        marks: CodeMatrix,
        cut_scores: Sequence[float],
        ratings: SectionRatings | None,
        points: Floats,
    ) -> Scores:
        """Also return the section's `points` as `score`, adjusted if the calibration says so."""
        scorer, scored = self._scorers[section], self._orders[section].scored
        calibration, groups = scorer.calibration, None
        if not scored:
            return {}
        calibration.check_cut_scores(cut_scores, calibration.scale)
        if attribute := scorer.group_attribute:
            groups = scorer.get_group_indices([sheet.attributes.get(attribute) for sheet in sheets])
        marking, marks = marking.select(scored), marks.select(scored)
        response_data = ResponseData.from_responses(
            encode_responses(marking, marks, marking.to_outcomes(marks), scorer.categories),
            None,
            groups,
        )
        scale = calibration.scale or choose_cut_scale(
            cut_scores, self._default_bases[section], calibration.basis_origin
        )
        scale, cuts = (None, ()) if calibration.unlinked_forms else (scale, cut_scores)
        raw_scores = scorer.compute_raw_scores(marking, marks, scale)
        if ratings and scorer.raters.adjusts_points:
            points, raw_scores = scorer.adjust_points(
                ratings, points, raw_scores, marking.denominator
            )
        return {"score": points} | scorer.compute_scores(
            response_data, raw_scores, scale, cuts, ratings
        )


def _prefix_section(name: str, warning: Caution) -> Caution:
    return warning.model_copy(update={"message": f"Section {name}: {warning.message}"})
