"""Runs the compromise screen on each section, and builds its document."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from examlens.analysis.calibration.documents import build_parameters
from examlens.analysis.data.attributes import MIN_GROUP_SIZE, get_group_indices
from examlens.analysis.data.responses import encode_responses
from examlens.analysis.planning.plan import Plan
from examlens.analysis.section.finalization import SectionReport
from examlens.analysis.section.recomputation import rebuild_calibration
from examlens.analysis.section.section_data import SectionData
from examlens.core.errors import build_field_error
from examlens.exams.exam import Exam
from examlens.psychometrics.classical.compromise import ScreenInput, screen_groups
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.quadrature import build_scoring_grids
from examlens.psychometrics.scoring.eap import Eap
from examlens.psychometrics.scoring.estimator import drop_negative_slopes
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.job_settings import CompromiseSettings
from examlens.schemas.results.compromise import Compromise, CompromiseGroup, CompromiseSummary
from examlens.schemas.results.summary import EquatingSummary

MAX_GROUP_COUNT = 10_000
_EFFECT_DECIMALS = 4


@dataclass(frozen=True)
class AttributeGroups:
    names: list[str]
    indices: Integers  # each examinee's index in `names`, or -1 without a value

    @classmethod
    def from_attribute(cls, exam: Exam, attribute: str) -> AttributeGroups:
        values = dict.fromkeys(chain.from_iterable(exam.iter_attribute(attribute)))
        names = [value for value in values if value is not None]
        return cls(names, get_group_indices(exam, attribute))

    def count_members(self, examinee_indices: Integers | slice = slice(None)) -> Integers:
        return np.bincount(self.indices[examinee_indices] + 1, minlength=len(self.names) + 1)[1:]


@dataclass(frozen=True)
class SectionScreening:
    groups: list[CompromiseGroup]
    reused_ids: list[str]
    new_ids: list[str]
    proficiency: Floats  # (examinees,), NaN if absent


def get_settings(plan: Plan) -> CompromiseSettings:
    assert plan.settings.compromise is not None
    return plan.settings.compromise


def check_compromise(exam: Exam, plan: Plan) -> None:
    """Reject a screen that cannot run, without reading any answers."""
    settings = get_settings(plan)
    if not any(section.reference for section in plan.sections):
        message = "`compromise` needs reused items; set `anchors` or `calibration_id`"
        raise build_field_error("compromise", message)
    item_ids = {item.item_id for item in plan.scheme.items if not item.annulled}
    if unknown_ids := set(settings.item_ids or ()) - item_ids:
        message = f"item '{min(unknown_ids)}' does not exist or is annulled"
        raise build_field_error("compromise.item_ids", message)
    exam.contents.check_attribute(settings.attribute, "compromise.attribute")
    sizes = AttributeGroups.from_attribute(exam, settings.attribute).count_members()
    if len(sizes) > MAX_GROUP_COUNT:
        message = f"the attribute has {len(sizes):,} values, and the limit is {MAX_GROUP_COUNT:,}"
        raise build_field_error("compromise.attribute", message)
    if (group_count := np.count_nonzero(sizes >= MIN_GROUP_SIZE)) < 2:
        message = (
            f"the screen needs 2 groups of at least {MIN_GROUP_SIZE} examinees, and "
            f"'{settings.attribute}' has {group_count}"
        )
        raise build_field_error("compromise.attribute", message)


def screen_exam(exam: Exam, plan: Plan, reports: Mapping[str, SectionReport]) -> Compromise:
    settings = get_settings(plan)
    groups = AttributeGroups.from_attribute(exam, settings.attribute)
    screenings = []
    for section in plan.sections:
        report = reports[section.name]
        if calibration := rebuild_calibration(plan.scheme, report, None):
            data = SectionData(exam, plan, section)
            screenings.append(screen_section(data, calibration, report.summary.equating, groups))
    entries = _merge_sections(entry for screening in screenings for entry in screening.groups)
    summary = CompromiseSummary(
        attribute=settings.attribute,
        error_rate=settings.error_rate,
        group_count=len(entries),
        flagged_count=sum(entry.flagged for entry in entries),
        untested_group_count=len(groups.names) - len(entries),
        reused_item_count=sum(len(screening.reused_ids) for screening in screenings),
        new_item_count=sum(len(screening.new_ids) for screening in screenings),
    )
    return Compromise(summary=summary, data=entries)


def screen_section(
    data: SectionData,
    calibration: SectionCalibration,
    equating: EquatingSummary | None,
    groups: AttributeGroups,
) -> SectionScreening:
    settings, answers = get_settings(data.plan), data.reached.answers
    # A group's raters may be more lenient than another's, so items with raters are not compared.
    rater_items = set(data.exam.contents.rater_items)
    rows = [row for row, index in enumerate(answers.item_indices) if index not in rater_items]
    item_ids = np.array(answers.item_ids, dtype=object)[rows]
    reused_ids = set(settings.item_ids or _list_reused_ids(data, equating))
    reused_mask = np.array([item_id in reused_ids for item_id in item_ids], dtype=bool)
    categories_by_id = {item.item_id: item.get_categories() for item in calibration.items}
    categories = [categories_by_id.get(item_id) for item_id in item_ids]
    marks, outcomes = answers.marks.select(rows), answers.outcomes.select(rows)
    codes = encode_responses(answers.marking.select(rows), marks, outcomes, categories)
    parameters = drop_negative_slopes(build_parameters(calibration, item_ids.tolist()))

    present_indices = np.flatnonzero(codes.count_by_examinee(BLANK))
    sizes = groups.count_members(present_indices)
    tested_groups = np.flatnonzero(sizes >= MIN_GROUP_SIZE)
    proficiency = np.full(codes.shape[1], np.nan)
    if len(tested_groups) < 2 or not reused_mask.any() or not parameters.measured[-1]:
        return SectionScreening([], [], [], proficiency)
    codes = codes.take(present_indices)
    proficiency[present_indices] = _estimate_proficiency(parameters.select_trait(-1), codes)
    tested_indices = np.full(len(sizes) + 1, -1)
    tested_indices[tested_groups] = np.arange(len(tested_groups))
    step_counts = np.array([len(entry.minimums) if entry else 1 for entry in categories])
    responses = np.arange(max(WRONG + int(step_counts.max()), CORRECT) + 1)
    test_count = len(tested_groups) * len(data.plan.sections)
    results = screen_groups(
        ScreenInput(
            codes=codes,
            credits=((responses - WRONG) / step_counts[:, None]).clip(0, 1),
            slopes=parameters.slopes[-1] * step_counts,
            reused_mask=reused_mask,
            proficiency=proficiency[present_indices],
            groups=tested_indices[groups.indices[present_indices]],
            group_count=len(tested_groups),
        ),
        settings.error_rate / test_count,
    )
    entries = [
        CompromiseGroup(
            group=groups.names[group],
            flagged=bool(results.flagged[row]),
            effect=round(float(results.effects[row]), _EFFECT_DECIMALS),
            p_value=min(float(results.p_values[row]) * test_count, 1),
            item_ids=[item_ids[index] for index in results.item_indices.get(row, ())],
            section=data.section.name,
            examinee_count=int(sizes[group]),
        )
        for row, group in enumerate(tested_groups)
    ]
    return SectionScreening(
        entries, item_ids[reused_mask].tolist(), item_ids[~reused_mask].tolist(), proficiency
    )


def _list_reused_ids(data: SectionData, equating: EquatingSummary | None) -> list[str]:
    """List an equated section's anchors, drifted or not, or a frozen section's scored items."""
    return [anchor.item_id for anchor in equating.anchors] if equating else data.scored.item_ids


def _estimate_proficiency(parameters: Parameters, codes: CodeMatrix) -> Floats:
    estimator = Eap(parameters, build_scoring_grids(parameters))
    scores = estimator.compute_scores(ResponseData.from_responses(codes), np.zeros(0), ())
    return np.asarray(np.nan_to_num(scores.mean[-1], nan=parameters.population.mean[-1]))


def _merge_sections(entries: Iterable[CompromiseGroup]) -> list[CompromiseGroup]:
    """Keep each group's most significant entry, with the `item_ids` of all its entries."""
    merged: dict[str, CompromiseGroup] = {}
    for entry in sorted(
        entries, key=lambda entry: (not entry.flagged, entry.p_value, -entry.effect, entry.group)
    ):
        if (first := merged.setdefault(entry.group, entry)) is not entry:
            item_ids = [*first.item_ids, *entry.item_ids]
            merged[entry.group] = first.model_copy(update={"item_ids": item_ids})
    return list(merged.values())
