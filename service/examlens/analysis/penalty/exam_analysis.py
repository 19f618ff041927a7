"""Runs the penalty analysis of an exam."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from examlens.analysis.data.attributes import Grouping
from examlens.analysis.data.scores import TOPIC, Scores, get_present_mask
from examlens.analysis.penalty.blanks import PenalizedAnswers, find_penalized_items
from examlens.analysis.penalty.groups import compare_groups, read_penalty_groups
from examlens.analysis.penalty.rescoring import (
    BlankSet,
    ExamScores,
    add_answers,
    collect_blank_sets,
    replace_scheme,
    rescore_exam,
)
from examlens.analysis.penalty.scenarios import (
    DecisionSums,
    Grader,
    OutcomeSummarizer,
    select_disclosed_groups,
    simulate_decisions,
)
from examlens.analysis.planning.plan import Plan, SectionPlan, plan_analysis
from examlens.analysis.planning.rule_checks import MODEL_FIELDS
from examlens.core.errors import InputError
from examlens.exams.exam import Exam
from examlens.exams.revisions.points import apply_point_change
from examlens.exams.scheme import Scheme
from examlens.psychometrics.data.threads import map_in_threads
from examlens.schemas.penalty.results import PenaltyAnalysis, ScenarioResult, SectionPenalty
from examlens.schemas.penalty.settings import PenaltySettings, Scenario

_RULES = ("pass_rule", "ranking")


def select_penalized_sections(plan: Plan) -> list[SectionPlan]:
    return [s for s in plan.sections if find_penalized_items(plan.scheme, s.order.scored)]


def is_penalty_analysis_required(plan: Plan) -> bool:
    """A job that only calibrates runs the analysis only on request."""
    settings = plan.settings
    is_default = set(settings.steps) != {"calibration"} and bool(select_penalized_sections(plan))
    return is_default or settings.penalty_analysis is not None


def has_scenarios(plan: Plan) -> bool:
    return bool(plan.settings.penalty_analysis and plan.settings.penalty_analysis.scenarios)


def validate_penalty_settings(exam: Exam, plan: Plan) -> None:
    settings = plan.settings.penalty_analysis or PenaltySettings()
    read_penalty_groups(exam, settings)
    for name, scenario in settings.scenarios.items():
        _build_scheme(plan, name, scenario)


def analyze_penalty(
    exam: Exam, plan: Plan, get_scores: Callable[[str | None], Scores]
) -> PenaltyAnalysis:
    """`get_scores` returns a section's scores, or the whole exam's for None."""
    settings, grouping = plan.settings.penalty_analysis or PenaltySettings(), None
    with suppress(InputError):  # only if an erasure has left too few examinees in a group
        grouping = read_penalty_groups(exam, settings)
    evaluators = {}
    if settings.scenarios and get_present_mask(total := get_scores(None)).any():
        actual = ExamScores(total, {s.name: get_scores(s.name) for s in plan.sections})
        grader = Grader(exam, plan, actual)
        evaluators = {
            name: _ScenarioEvaluator(
                exam, plan, grader, scenario, _build_scheme(plan, name, scenario)
            )
            for name, scenario in settings.scenarios.items()
        }

    def analyze_section(section: SectionPlan) -> tuple[SectionPenalty, list[_SectionBlanks]] | None:
        answers = PenalizedAnswers(exam, plan, section, get_scores(section.name))
        if not answers.is_present.any():
            return None
        description = answers.describe(compare_groups(answers, grouping) if grouping else {})
        return description, [evaluator.collect_blanks(answers) for evaluator in evaluators.values()]

    sections: dict[str, SectionPenalty] = {}
    penalized = select_penalized_sections(plan)
    for section, result in zip(penalized, map_in_threads(analyze_section, penalized), strict=True):
        if result:
            sections[section.name], section_blanks = result
            for evaluator, blanks in zip(evaluators.values(), section_blanks, strict=True):
                evaluator.add_blanks(blanks)
    results = {name: e.evaluate(sections, grouping) for name, e in evaluators.items()}

    def get_scenarios(section: str | None) -> dict[str, ScenarioResult]:
        return {name: by_section[section] for name, by_section in results.items()}

    return PenaltyAnalysis(
        attribute=settings.attribute,
        reference=grouping.names[0] if grouping else None,
        sections={
            name: section.model_copy(update={"scenarios": get_scenarios(name)})
            for name, section in sections.items()
        },
        scenarios=get_scenarios(None),
    )


def _build_scheme(plan: Plan, name: str, scenario: Scenario) -> Scheme:
    field = f"penalty_analysis.scenarios.{name}.points"
    return apply_point_change(plan.scheme, scenario.points, field)


class _SectionBlanks(NamedTuple):
    sets: list[BlankSet]
    assumption: str


class _ScenarioEvaluator:
    def __init__(
        self, exam: Exam, plan: Plan, grader: Grader, scenario: Scenario, scheme: Scheme
    ) -> None:
        self._exam, self._grader, self._scenario = exam, grader, scenario
        self._plan, self._rules = replace_scheme(exam, plan, scheme), grader.rules
        self._blank_sets: list[BlankSet] = []
        self._bounds_assumption, self._obstacle = "", None
        sources = {rule: grader.find_sources(rule) for rule in _RULES}
        self._topic_columns = {
            field for rule in _RULES for _, field in sources[rule] if field.startswith(TOPIC)
        }
        scaled_sections = {s.name for s in plan.sections if s.scale and s.settings.fits_model}
        # A section's percentile is that of its scale score, if it has one.
        modeled = {
            rule: {
                section
                for section, field in sources[rule]
                if field in MODEL_FIELDS or (field == "percentile" and section in scaled_sections)
            }
            for rule in _RULES
        }
        self._modeled_sections = set().union(*modeled.values())
        if self._modeled_sections and (reason := self._plan_recalibration()):
            blocked_rules = [rule for rule in _RULES if modeled[rule]]
            self._obstacle = (
                f"A scale score or proficiency is used by {' and '.join(blocked_rules)}. {reason}"
            )
            self._rules = self._rules.model_copy(update=dict.fromkeys(blocked_rules))
            self._modeled_sections = set()

    def collect_blanks(self, answers: PenalizedAnswers) -> _SectionBlanks:
        if self._scenario.blanks != "answered":
            return _SectionBlanks([], "")
        blank_sets = collect_blank_sets(answers, self._plan.scheme, self._topic_columns)
        return _SectionBlanks([s for s in blank_sets if s.counts.any()], answers.assumption)

    def add_blanks(self, blanks: _SectionBlanks) -> None:
        self._blank_sets += blanks.sets
        self._bounds_assumption = max(self._bounds_assumption, blanks.assumption, key=len)

    def evaluate(
        self, section_names: Collection[str], grouping: Grouping | None
    ) -> Mapping[str | None, ScenarioResult]:
        """Return the result for each of `section_names`, and for the whole exam under None."""
        grader, blank_sets = self._grader, self._blank_sets
        kept = rescore_exam(self._exam, self._plan, self._modeled_sections)
        kept = kept._replace(total=grader.actual_scores.total | kept.total)  # with its imports
        actual = {None: grader.actual_scores.total} | {
            name: grader.actual_scores.sections[name] for name in section_names
        }
        if len(self._plan.sections) == 1:  # the section's figures are the exam's
            actual = {None: actual[None]}
        groups = {name: select_disclosed_groups(table, grouping) for name, table in actual.items()}
        masks = {
            (name, group): mask
            for name, table in actual.items()
            for group, mask in [(None, get_present_mask(table)), *groups[name].items()]
            if mask is not None
        }
        summarizer = OutcomeSummarizer(grader, list(masks.values()))
        denominator = self._plan.marking.denominator
        for sums in (
            simulate_decisions(grader, self._rules, kept, blank_sets, denominator, grouping)
            if blank_sets
            else [DecisionSums(grader, [grader.decide(kept, denominator, self._rules)])]
        ):
            summarizer.add(sums)
        expected = [
            add_answers(
                kept, blank_sets, [s.counts * s.probabilities[bound] for s in blank_sets], None
            )
            for bound in (0, 1)
        ]
        outcomes = {
            (name, group): summarizer.summarize(
                index,
                actual[name]["score"],
                [(sections[name] if name else total)["score"] for total, sections in expected],
            )
            for index, (name, group) in enumerate(masks)
        }
        results = {
            name: ScenarioResult(
                **dict(outcomes[name, None]),
                points=self._plan.scheme.rules.points,
                blanks=self._scenario.blanks,
                assumption=self._describe_assumption(),
                top_places=grader.top_places,
                obstacle=self._obstacle,
                groups={group: outcomes.get((name, group)) for group in groups[name]},
            )
            for name in actual
        }
        return dict.fromkeys(section_names, results[None]) | results

    def _plan_recalibration(self) -> str | None:
        """Plan the calibration that an upload with these points would get, or return why not."""
        settings = self._plan.settings
        if self._scenario.blanks == "answered":
            return "It cannot be computed from answers that were not given."
        if settings.reference_id:
            return "The job's calibration does not apply to other points."
        try:
            self._plan = plan_analysis(self._exam.contents, self._plan.scheme, settings)
        except InputError as error:
            return error.detail
        return None

    def _describe_assumption(self) -> str:
        sentences = ["Every answer and blank stays as it is, although behavior depends on points."]
        if self._blank_sets:
            sentences = [
                "Every blank on an item with a penalty is answered, and no other answer changes.",
                self._bounds_assumption,
                "The bounds on counts and ranks allow for the luck of those answers.",
            ]
        if self._rules.pass_rule:
            sentences.append("The minimums for a pass do not change.")
        scheme = self._plan.scheme
        scored_items = (scheme.items[index] for index in scheme.get_scored_indices())
        if count := sum(map(self._scenario.points.is_overridden_by, scored_items)):
            sentences.append(f"Items that keep their own points: {count:,}.")
        return " ".join(sentences)
