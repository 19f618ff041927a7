"""Validates release rules before any computation."""

from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError

from examlens.analysis.data.columns import (
    EXAM_COLUMNS,
    get_rule_columns,
    get_section_columns,
    get_topic_column,
)
from examlens.core.errors import build_field_error
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.release_rules import ReleaseRules
from examlens.schemas.scales import Scale

MODEL_FIELDS = ("proficiency", "scale_score")


def get_model_columns(scale: Scale | None) -> tuple[str, ...]:
    """Return the `MODEL_FIELDS` of a section that is scored with a model."""
    return MODEL_FIELDS if scale else ("proficiency",)


def check_rules(
    rules: ReleaseRules,
    sections: Mapping[str, Collection[str]],
    topics: Sequence[str],
    imports: Collection[str] = (),
) -> None:
    """`sections` maps each section's name to the `MODEL_FIELDS` that its scores will have."""
    if rules.pass_rule and rules.pass_rule.standard and not rules.pass_rule.cuts:
        message = (
            "a standard requires `anchors.bank_id` or a bank's `calibration_id`; without a bank, "
            "give its proficiency in `pass_rule.cuts`"
        )
        raise build_field_error("pass_rule.standard", message)
    valid_columns = [
        name
        for name, (section, field) in get_rule_columns(sections, topics, imports).items()
        if section is None or field not in MODEL_FIELDS or field in sections[section]
    ]
    reserved_names = {*EXAM_COLUMNS, "grade", "passed", *map(get_topic_column, topics)}
    reserved_names |= {name for section in sections for name, _ in get_section_columns(section, ())}
    for field, names in (("imports", imports), ("composites", rules.composites)):
        for name in names:
            if name in reserved_names or "_probability_above_" in name:
                raise build_field_error(
                    field, f"the tables have a column `{name}` already; choose another name"
                )
        reserved_names.update(names)
    valid_columns += rules.composites
    for column, field in rules.iter_referenced_columns():
        if column not in valid_columns:
            raise build_field_error(
                field,
                f"`{column}` is not a column that a rule can use; expected one of "
                f"{', '.join(valid_columns)}",
            )
    try:
        rules.sort_composites()
    except CycleError as error:
        raise build_field_error("composites", f"`{error.args[1][0]}` depends on itself") from None


def check_calibration_rules(calibration: CalibrationDocument) -> None:
    sections = calibration.sections
    fields = {name: get_model_columns(section.scale) for name, section in sections.items()}
    scored = (
        item
        for section in sections.values()
        for item in section.items
        if not item.is_pretest(calibration.rules.points)
    )
    check_rules(calibration, fields, sorted({topic for item in scored for topic in item.topics}))
