"""Converts a calibration to a bank, and a bank's items to a calibration."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from examlens.analysis.banks.changes import ItemChange
from examlens.analysis.calibration.link_precision import (
    get_base_examinee_count,
    get_default_link_errors,
)
from examlens.analysis.planning.inheritance import inherit_equated_rules
from examlens.core.errors import ConflictError
from examlens.exams.scheme import Points
from examlens.psychometrics.linking.link_error import sum_shared_variance
from examlens.schemas.assembly import ItemPool
from examlens.schemas.banks.bank import Bank, BankRequest, BankScale, BankSection
from examlens.schemas.banks.items import BankItem, HistoryEntry
from examlens.schemas.calibration import (
    MAX_LINK_SE,
    BankAnchor,
    BankReference,
    CalibratedItem,
    CalibrationDocument,
    DriftTrend,
    GridSettings,
    LinkPrecision,
    NodeParameters,
    SectionCalibration,
    TraitDistribution,
)
from examlens.schemas.release_rules import ReleaseRules
from examlens.schemas.scales import choose_default_basis

# One grid serves every form, so that a score does not depend on which other items are loaded.
_GRID_POINTS, _GRID_HALF_WIDTH_SDS = 201, 7
POINT_FIELDS = ("points_correct", "points_wrong", "points_blank")
_SHARED_FIELDS = BankSection.model_fields.keys() & SectionCalibration.model_fields.keys()


def build_empty_scale(request: BankRequest) -> BankScale:
    points = request.rules.points
    basis = choose_default_basis([(points.correct, points.wrong, points.blank)])
    section = BankSection.model_validate(
        request.model_dump(include={"model", "rated_model", "population"})
        | {
            "scale": request.scale and request.scale.apply_default_basis(basis),
            "basis_origin": "explicit" if request.scale and request.scale.basis else "default",
        }
    )
    return BankScale(sections={"all": _add_grids(section)}, rules=request.rules)


def build_scale(calibration: CalibrationDocument) -> BankScale:
    """Return the scale of `calibration`, without the rules that depend on its form."""
    if not calibration.sections:
        raise ConflictError("The calibration is a version of a bank that had no items.")
    sections = {}
    for name, section in calibration.sections.items():
        if section.unlinked_forms:
            raise ConflictError(
                f"No item links the forms of section '{name}', so they are not on one scale."
            )
        fields = {field: getattr(section, field) for field in _SHARED_FIELDS} | {
            "population": section.base_population,
            "examinee_count": get_base_examinee_count(section),
        }
        if section.raters:
            fields["raters"] = section.raters.model_copy(update={"raters": {}, "subset_sd": None})
        sections[name] = _add_grids(BankSection(**fields))
    scales = {name: section.scale for name, section in sections.items()}
    rules = inherit_equated_rules(ReleaseRules(), calibration, scales)
    return BankScale.model_validate(rules | {"sections": sections, "rules": calibration.rules})


def _add_grids(section: BankSection) -> BankSection:
    def build_grid(trait: TraitDistribution) -> GridSettings:
        half_width = _GRID_HALF_WIDTH_SDS * trait.sd
        low, high = max(trait.mean - half_width, -100), min(trait.mean + half_width, 100)
        return GridSettings(points=_GRID_POINTS, low=low, high=high)

    grids = {
        "grid": build_grid(section.population.proficiency),
        "propensity_grid": build_grid(section.population.propensity),
    }
    return section.model_copy(update=grids)


def build_initial_items(
    calibration: CalibrationDocument, presented_counts: Mapping[str, int] | None
) -> list[ItemChange]:
    """`presented_counts` is by item id, and None if `calibration` is not that of a sitting."""
    changes, points = [], calibration.rules.points
    for name, section in calibration.sections.items():
        for source in section.items:
            if source.annulled:
                continue
            count = None if presented_counts is None else presented_counts.get(source.item_id, 0)
            update: dict[str, object] = {
                "proficiency": complete_precision(source.proficiency, section),
                "propensity": complete_precision(source.propensity, section),
                "exposure": count or 0,
                "sitting_count": int(bool(count)),
                "trend": DriftTrend.create_at(int(presented_counts is not None)),
            }
            if state := section.bank and section.bank.items.get(source.item_id):
                update["status"] = state.status  # the calibration is a version of another bank
            item = convert_item(source, name, section.rated_model, points, points)
            observation = HistoryEntry(examinee_count=count)
            changes.append(ItemChange(item.model_copy(update=update), observation))
    return changes


def convert_item(
    source: CalibratedItem, section: str, rated_model: str, points: Points, bank_points: Points
) -> BankItem:
    """Convert an item of an exam whose default points are `points`."""
    is_pretest = source.is_pretest(points)
    fields = dict(source) | {"pretest": False}
    if not any(source.get_points(points)):  # that marks a pretest item, and is not its value
        source = source.model_copy(update=dict.fromkeys(POINT_FIELDS))
        fields |= dict.fromkeys(POINT_FIELDS)
    if source.get_points(points) != source.get_points(bank_points):
        fields |= zip(POINT_FIELDS, source.get_points(points), strict=True)
    status = "pretest" if is_pretest else "active"
    return BankItem(**fields, section=section, rated_model=rated_model, status=status)


def complete_precision(
    node: NodeParameters | None, section: SectionCalibration
) -> NodeParameters | None:
    """Copy to `node` the sample size and link errors that only its section states."""
    if node is None:
        return None
    update: dict[str, object] = {"sitting": None}
    if node.examinee_count is None and node.link_se is None:
        link_se, link_scale_se = get_default_link_errors(section)
        update |= {
            "examinee_count": section.examinee_count,
            "link_se": link_se,
            "link_scale_se": link_scale_se,
        }
    return node.model_copy(update=update)


def build_calibration(bank: Bank, items: Iterable[BankItem]) -> CalibrationDocument:
    """Build the calibration of `items`. It omits a section that has none of them.

    The parts are already valid, and a bank may exceed a document's item limit, so the documents
    are not validated again.
    """
    items_by_section: dict[str, list[BankItem]] = {}
    for item in items:
        items_by_section.setdefault(item.section, []).append(item)
    sections = {
        name: _build_section(bank, section, items_by_section[name])
        for name, section in bank.sections.items()
        if name in items_by_section
    }
    release_rules: dict[str, Any] = bank.get_release_rules()
    return CalibrationDocument.model_construct(
        None, name=bank.name, sections=sections, rules=bank.rules, **release_rules
    )


def _build_section(
    bank: Bank, section: BankSection, items: Sequence[BankItem]
) -> SectionCalibration:
    anchors = {
        item.item_id: BankAnchor(
            status=item.status, is_confirmed=not item.pending_confirmations, trend=item.trend
        )
        for item in items
    }
    calibrated_items = [
        CalibratedItem.model_construct(
            **{field: getattr(item, field) for field in CalibratedItem.model_fields}
        )
        for item in items
    ]
    return SectionCalibration.model_construct(
        **{field: getattr(section, field) for field in _SHARED_FIELDS},
        items=calibrated_items,
        link=_compute_link(section, items),
        bank=BankReference(
            bank_id=bank.id, version=bank.version, sitting_count=bank.sitting_count, items=anchors
        ),
    )


def _compute_link(section: BankSection, items: Sequence[BankItem]) -> LinkPrecision | None:
    """Compute the error of the location of `items` as one form, with weights of a².

    Only items from later links count: those that set the scale define it.
    """
    nodes = [item.proficiency for item in items if item.proficiency and item.proficiency.a > 0]
    if not any(node.link_se for node in nodes):
        return None
    slopes, own_errors, link_errors, scale_errors = np.array(
        [
            (node.a, bool(node.link_se) * (node.b_se or 0), node.link_se, node.link_scale_se)
            for node in nodes
        ],
        dtype=float,
    ).T
    weights = slopes**2 / (slopes @ slopes)
    variance = weights**2 @ own_errors**2
    variance += sum_shared_variance(weights, np.nan_to_num(link_errors) ** 2)
    return LinkPrecision(
        se=min(variance**0.5, MAX_LINK_SE),
        scale_se=sum_shared_variance(weights, np.nan_to_num(scale_errors) ** 2) ** 0.5,
        base_examinee_count=section.examinee_count,
    )


def build_pool(bank: Bank, section_name: str, items: Sequence[BankItem]) -> ItemPool:
    """Build the assembly pool of those `items` that are in the section `section_name`."""
    section = bank.sections[section_name]
    return ItemPool(
        model=section.model,
        items=[item for item in items if item.section == section_name],
        points=bank.rules.points,
        population=section.population,
        correlation=section.correlation,
    )
