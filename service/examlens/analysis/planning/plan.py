"""Divides an analysis into sections, and resolves the settings of each."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from examlens.analysis.data.imports import SourceLoader, reject_job_import
from examlens.analysis.planning.inheritance import (
    ScoreDefinition,
    inherit_equated_rules,
    inherit_frozen_rules,
    list_dropped_rules,
)
from examlens.analysis.planning.plan_checks import check_plan, check_settings
from examlens.analysis.planning.references import (
    Link,
    assign_frozen_sections,
    check_frozen_bank_items,
    check_frozen_penalties,
    drop_rated_anchors,
    link_section,
)
from examlens.exams.absence import Absence
from examlens.exams.adjustments import build_marking
from examlens.exams.exam import Contents
from examlens.exams.marking import Marking
from examlens.exams.scheme import Points, Scheme
from examlens.schemas.calibration import CalibrationDocument, SectionCalibration
from examlens.schemas.job_settings import AnalysisSettings, EstimatorName
from examlens.schemas.results.raters import RaterPoints
from examlens.schemas.scales import (
    BasisOrigin,
    Scale,
    choose_cut_scale,
    choose_default_basis,
)


@dataclass(frozen=True)
class ItemOrder:
    """A section's item indices in the exam. Each list is sorted by item id, so that results do not
    depend on the column order."""

    scored: list[int]
    external_anchors: list[int]  # pretest items that link to a reference scale
    pretest: list[int]
    annulled: list[int]

    @classmethod
    def from_scheme(
        cls, scheme: Scheme, item_indices: Iterable[int], anchors: Collection[str] = ()
    ) -> ItemOrder:
        order = cls([], [], [], [])
        for item_index in sorted(
            item_indices, key=lambda item_index: scheme.items[item_index].item_id
        ):
            item = scheme.items[item_index]
            if item.annulled:
                order.annulled.append(item_index)
            elif not item.is_pretest(scheme.rules.points):
                order.scored.append(item_index)
            elif item.item_id in anchors:
                order.external_anchors.append(item_index)
            else:
                order.pretest.append(item_index)
        return order

    @property
    def analyzed(self) -> list[int]:
        return [*self.scored, *self.external_anchors, *self.pretest]

    def contains_any(self, item_indices: Iterable[int]) -> bool:
        """Test whether any of `item_indices` is in the section and not annulled."""
        return not set(item_indices).isdisjoint(self.analyzed)

    @property
    def scale_items(self) -> list[int]:
        """The items that set the scale: the pretest items, if the section has no others."""
        return [*self.scored, *self.external_anchors] or self.pretest


@dataclass(frozen=True)
class SectionPlan:
    name: str
    order: ItemOrder
    settings: AnalysisSettings  # the job's, with the section's overrides applied
    frozen: SectionCalibration | None
    link: Link | None
    scale: Scale | None = None  # the job's or the reference's, with its basis resolved
    basis_origin: BasisOrigin = "default"
    has_raters: bool = False  # whether any item that is not annulled has ratings

    @property
    def rater_points(self) -> RaterPoints:
        if self.settings.raters and self.settings.raters.points:
            return self.settings.raters.points
        return self.reference.raters.points if self.reference and self.reference.raters else "mean"

    @property
    def adjusts_points(self) -> bool:
        return self.has_raters and self.rater_points == "adjusted"

    @property
    def items(self) -> list[int]:
        return [*self.order.analyzed, *self.order.annulled]

    @property
    def reference(self) -> SectionCalibration | None:
        """The calibration whose scale the section is on."""
        return self.link.reference if self.link else self.frozen

    @property
    def estimator(self) -> EstimatorName:
        return self.settings.estimator or (self.frozen.estimator if self.frozen else "eap")


@dataclass(frozen=True)
class Plan:
    scheme: Scheme
    settings: AnalysisSettings
    marking: Marking
    absence: Absence
    sections: list[SectionPlan]
    frozen_points: Points | None  # those of a frozen calibration
    dropped_rules: list[str]  # the fields of the calibration's rules that equating does not inherit
    load_source: SourceLoader = reject_job_import  # loads a column of another job

    def get_item_points(self, section: SectionPlan) -> list[tuple[float, float, float]]:
        """Return each scored item's points for a correct answer, a wrong one and a blank."""
        items = (self.scheme.items[item_index] for item_index in section.order.scored)
        return [item.get_points(self.scheme.rules.points) for item in items]

    def has_penalty(self, section: SectionPlan) -> bool:
        """Test whether a wrong answer earns less than a blank on any scored item."""
        return any(wrong < blank for _, wrong, blank in self.get_item_points(section))


def plan_analysis(
    contents: Contents,
    scheme: Scheme,
    settings: AnalysisSettings,
    reference: CalibrationDocument | None = None,
) -> Plan:
    check_settings(contents, scheme, settings)
    marking = build_marking(scheme, contents)
    frozen = reference if settings.calibration_id else None
    answered = ((marking.outcome != 0) * contents.get_mark_counts()).any(axis=1)
    sections = []
    for name, item_indices in (
        assign_frozen_sections(scheme, frozen) if frozen else scheme.get_section_indices()
    ).items():
        order, link = ItemOrder.from_scheme(scheme, item_indices), None
        if reference and settings.anchors:
            scored = [
                scheme.items[item_index] for item_index in order.scored if answered[item_index]
            ]
            pretest = [
                scheme.items[item_index] for item_index in order.pretest if answered[item_index]
            ]
            if settings.anchors.item_ids is None:
                rated = [scheme.items[item_index] for item_index in contents.rater_items]
                scored = drop_rated_anchors(scored, rated, reference)
            link = link_section(
                name, scored, pretest, settings.anchors, reference, scheme.rules.points
            )
            order = ItemOrder.from_scheme(scheme, item_indices, set(link.anchors))
        frozen_section = frozen.sections.get(name) if frozen else None
        has_raters = order.contains_any(contents.rater_items)
        sections.append(
            SectionPlan(
                name,
                order,
                settings.resolve_section(name),
                frozen_section,
                link,
                has_raters=has_raters,
            )
        )
    if frozen:
        check_frozen_bank_items(scheme, frozen)
        check_frozen_penalties(scheme, frozen)
    sections = [_resolve_scale(section, scheme) for section in sections]
    if reference:
        settings = settings.model_copy(update=_inherit_rules(settings, reference, scheme, sections))
    estimators = {
        section.estimator for section in sections if section.name not in settings.sections
    }
    if len(estimators) == 1 and not (frozen and settings.sections):
        settings = settings.model_copy(update={"estimator": estimators.pop()})
    absence = Absence(contents.marks, scheme.rules.codes)
    plan = Plan(
        scheme=scheme,
        settings=settings,
        marking=marking,
        absence=absence,
        sections=sections,
        frozen_points=frozen.rules.points if frozen else None,
        dropped_rules=list_dropped_rules(settings, reference) if reference else [],
    )
    check_plan(plan, contents)
    return plan


def _resolve_scale(section: SectionPlan, scheme: Scheme) -> SectionPlan:
    """Set the section's `scale`, with the basis of the request, the reference or the points."""
    reference, requested = section.reference, section.settings.scale
    if requested and requested.basis:
        return replace(section, scale=requested, basis_origin="explicit")
    items = (scheme.items[item_index] for item_index in section.order.scored)
    basis = choose_default_basis(item.get_points(scheme.rules.points) for item in items)
    scale = requested or (reference.scale if reference else None)
    if scale is None:
        frozen_origin = section.frozen.basis_origin if section.frozen else None
        scale = choose_cut_scale(section.settings.cut_scores, basis, frozen_origin)
        return replace(section, scale=scale)
    origin: BasisOrigin = "default"
    if reference and reference.scale and reference.scale.basis:
        # A frozen job scores as the calibration's cohort was scored, unless it adds a penalty.
        adds_penalty = reference.basis_origin == "default" and basis == "score"
        if reference.basis_origin == "explicit" or (section.frozen and not adds_penalty):
            basis, origin = reference.scale.basis, reference.basis_origin
    return replace(section, scale=scale.model_copy(update={"basis": basis}), basis_origin=origin)


def _inherit_rules(
    settings: AnalysisSettings,
    reference: CalibrationDocument,
    scheme: Scheme,
    sections: list[SectionPlan],
) -> dict[str, object]:
    if settings.calibration_id:
        definition = ScoreDefinition(
            {
                section.name: [scheme.items[index] for index in section.items]
                for section in sections
            },
            {section.name: section.scale for section in sections},
            scheme.rules,
        )
        return inherit_frozen_rules(settings, reference, definition)
    linked_scales = {
        section.name: section.scale
        for section in sections
        if "scoring" in settings.steps
        and section.order.scored
        and section.link
        and (reference_section := reference.sections.get(section.name))
        and any(item.item_id in section.link.anchors for item in reference_section.items)
    }
    return inherit_equated_rules(settings, reference, linked_scales)
