"""Which release rules a frozen or equated job takes from its calibration."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from examlens.analysis.data.columns import get_rule_columns
from examlens.analysis.data.scores import COUNTS, TOPIC
from examlens.core.errors import build_field_error
from examlens.exams.marks import infer_fraction
from examlens.exams.scheme import KeyedItem, Rules
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.release_rules import Composite, ReleaseRules, expand_composites
from examlens.schemas.scales import Scale

_CUT_RULES = ("grades", "pass_rule")


@dataclass(frozen=True)
class ScoreDefinition:
    """What the score columns of a job or a calibration are computed from."""

    items: Mapping[str, Collection[KeyedItem]]  # by section
    scales: Mapping[str, Scale | None]  # by section
    rules: Rules

    @classmethod
    def from_calibration(cls, calibration: CalibrationDocument) -> ScoreDefinition:
        sections = calibration.sections.items()
        return cls(
            {name: section.items for name, section in sections},
            {name: section.scale for name, section in sections},
            calibration.rules,
        )

    def get_scale_transform(self, section: str) -> tuple[float, float] | None:
        scale = self.scales.get(section)
        return (scale.slope, scale.intercept) if scale else None

    def collect_item_points(self, section: str | None, field: str) -> dict[str, object]:
        """Map the id of each item in `field` to its points, or to None if `field` is a count."""
        counts_annulled = field not in COUNTS and self.rules.annulled_items == "credit_all"
        return {
            item.item_id: None
            if field in COUNTS
            else tuple(map(infer_fraction, item.get_points(self.rules.points)))
            for name, items in self.items.items()
            if section in (None, name)
            for item in items
            if not item.is_pretest(self.rules.points)
            and (counts_annulled or not item.annulled)
            and (not field.startswith(TOPIC) or field.removeprefix(TOPIC) in item.topics)
        }


def inherit_frozen_rules(
    job_rules: ReleaseRules, calibration: CalibrationDocument, definition: ScoreDefinition
) -> dict[str, object]:
    """Return the job's rules, with the calibration's rules and norms as defaults.

    Reject a minimum or norm on a column that `definition` computes from other items or points, or
    on another scale.
    """
    reference = ScoreDefinition.from_calibration(calibration)

    def find_difference(columns: Iterable[str], composites: Mapping[str, Composite]) -> str | None:
        sources = sorted(expand_composites(columns, composites) - composites.keys())
        differences = (_describe_difference(column, reference, definition) for column in sources)
        return next(filter(None, differences), None)

    composites = calibration.composites | job_rules.composites
    for name, composite in calibration.composites.items():
        difference = find_difference(composite.norms, composites)
        if name not in job_rules.composites:
            if difference:
                raise _build_error(f"composites.{name}", difference)
        elif not difference and _repeats_composite(composites[name], composite):
            composites[name] = composite
    for field in _CUT_RULES:
        if not getattr(job_rules, field) and (
            difference := find_difference(_list_rule_columns(calibration, field), composites)
        ):
            raise _build_error(field, difference)
    return (
        calibration.get_release_rules() | job_rules.get_release_rules() | {"composites": composites}
    )


def inherit_equated_rules(
    job_rules: ReleaseRules,
    calibration: CalibrationDocument,
    linked_scales: Mapping[str, Scale | None],
) -> dict[str, object]:
    """Return the calibration's `grades` and `pass_rule` with the composites that they use, if the
    job has none and they depend only on the common scale.

    `linked_scales` has each scored section that is equated to the section of the same name.
    """
    reference = ScoreDefinition.from_calibration(calibration)
    common_columns = {f"{name}_proficiency" for name in linked_scales} | {
        f"{name}_scale_score"
        for name, scale in linked_scales.items()
        if scale and (scale.slope, scale.intercept) == reference.get_scale_transform(name)
    }
    common_columns |= {
        name
        for name, composite in calibration.composites.items()
        if _repeats_composite(job_rules.composites.get(name, composite), composite)
    }
    rules: dict[str, object] = {}
    composites = dict(job_rules.composites)
    for field in _CUT_RULES:
        columns = calibration.find_rule_inputs(field)
        if columns and columns <= common_columns and not getattr(job_rules, field):
            rules[field] = getattr(calibration, field)
            composites |= {
                name: composite
                for name, composite in calibration.composites.items()
                if name in columns
            }
    return rules | {"composites": composites}


def list_dropped_rules(job_rules: ReleaseRules, calibration: CalibrationDocument) -> list[str]:
    """List the fields among `grades` and `pass_rule` that only `calibration` sets."""
    return [
        field
        for field in _CUT_RULES
        if getattr(calibration, field) and not getattr(job_rules, field)
    ]


def _repeats_composite(composite: Composite, reference: Composite) -> bool:
    return composite in (reference, reference.model_copy(update={"norms": {}}))


def _list_rule_columns(rules: ReleaseRules, field: str) -> list[str]:
    return [
        column for column, path in rules.iter_referenced_columns() if path.startswith(f"{field}.")
    ]


def _describe_difference(
    column: str, reference: ScoreDefinition, definition: ScoreDefinition
) -> str | None:
    """Describe how the definition of `column` differs between the calibration and the job."""
    topics = {
        topic for items in reference.items.values() for item in items for topic in item.topics
    }
    section, field = get_rule_columns(reference.items, topics).get(column, (None, None))
    if section and field == "scale_score":
        if reference.get_scale_transform(section) == definition.get_scale_transform(section):
            return None
        return f"`{column}` has another `slope` or `intercept` in this job"
    if field in (None, "proficiency", "percentile"):
        return None
    expected = reference.collect_item_points(section, field)
    actual = definition.collect_item_points(section, field)
    if differing_ids := expected.keys() ^ actual.keys():
        return (
            f"`{column}` counts {len(expected)} items in the calibration and {len(actual)} in this "
            f"dataset, and only one of them counts item '{min(differing_ids)}'"
        )
    if differing_ids := {item_id for item_id in expected if expected[item_id] != actual[item_id]}:
        return f"`{column}` has other points for item '{min(differing_ids)}' in this dataset"
    return None


def _build_error(field: str, difference: str) -> Exception:
    return build_field_error(
        field,
        f"the calibration's `{field}` cannot be inherited: {difference}. Set `{field}` in this "
        "job, either in this form's points or on a scale score or proficiency, which are "
        "comparable across forms; or use the calibration's items, points and scale",
    )
