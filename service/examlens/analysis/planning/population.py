"""Checks that an imported calibration states the population that scores use as their prior."""

from collections.abc import Sequence
from statistics import median

from examlens.core.errors import build_field_error
from examlens.schemas.calibration import CalibrationDocument, NodeParameters
from examlens.schemas.results.summary import Caution

_FIXED_SLOPES = {1, 1.7, 1.702}  # with or without the scaling constant D
# Bounds on the median item in a metric whose population is standard normal.
_MIN_SLOPE, _MAX_SLOPE, _MAX_ABS_DIFFICULTY = 0.3, 5, 3


def check_populations(calibration: CalibrationDocument) -> list[Caution]:
    """Reject a section without a population unless its parameters suit N(0, 1), and then warn.

    A program that estimates every slope identifies the scale by fixing its base population at
    N(0, 1). That is also the prior of every exam that is equated to the scale.
    """
    warnings = []
    for name, section in calibration.sections.items():
        if section.prior or "population" in section.model_fields_set:
            continue
        nodes = [item.proficiency for item in section.items if item.proficiency]
        if nodes and (reason := _explain_nonstandard_metric(nodes)):
            message = (
                f"{reason}, so the examinees' distribution, which is the prior of their scores, "
                "cannot be assumed to be standard normal; give it in the metric of the parameters, "
                'as `{"proficiency": {"mean": …, "sd": …}}`'
            )
            raise build_field_error(f"sections.{name}.population", message)
        message = (
            f"Section '{name}' has no `population`, so scores use a prior with a mean of 0 and an "
            "SD of 1. If the parameters were rescaled after their estimation, import them again "
            "with the rescaled mean and SD."
        )
        warnings.append(Caution(code="population_assumed", message=message))
    return warnings


def _explain_nonstandard_metric(nodes: Sequence[NodeParameters]) -> str | None:
    slopes = [node.a for node in nodes]
    if all(slope in _FIXED_SLOPES or slope.is_integer() for slope in slopes):
        return "the slopes are fixed, as on a Rasch scale"
    if slopes[0] == 1:
        return "the first item's slope is exactly 1, as when a marker item sets the unit"
    if not _MIN_SLOPE <= (slope := median(slopes)) <= _MAX_SLOPE:
        return f"the median slope is {slope:g}"
    if abs(difficulty := median(node.b for node in nodes)) > _MAX_ABS_DIFFICULTY:
        return f"the median difficulty is {difficulty:g}"
    return None
