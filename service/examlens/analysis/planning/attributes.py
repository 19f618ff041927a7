"""Reads and validates the examinee attributes that a job's settings reference."""

from dataclasses import dataclass

import numpy as np

from examlens.analysis.data.attributes import Grouping, read_groups, read_weights
from examlens.core.errors import build_field_error
from examlens.exams.exam import Exam
from examlens.psychometrics.data.arrays import Floats
from examlens.schemas.calibration import MAX_GROUPS
from examlens.schemas.job_settings import AnalysisSettings

MAX_DIF_GROUPS = 20


@dataclass(frozen=True)
class Attributes:
    """The examinee attributes that the job's settings reference."""

    weights: Floats | None
    groups: Grouping | None
    dif: Grouping | None


def check_attributes(exam: Exam, settings: AnalysisSettings) -> Attributes:
    """Read and validate the attributes that the settings reference."""
    attributes = Attributes(
        read_weights(exam, settings.weights) if settings.weights else None,
        read_groups(exam, settings.groups, "groups", MAX_GROUPS) if settings.groups else None,
        read_groups(exam, settings.dif, "dif", MAX_DIF_GROUPS) if settings.dif else None,
    )
    missing_counts = {
        "weights": 0 if attributes.weights is None else np.isnan(attributes.weights).sum(),
        "groups": np.sum(attributes.groups.indices == len(attributes.groups.names))
        if attributes.groups
        else 0,
    }
    for field, count in missing_counts.items():
        if count > exam.contents.absent_count:
            raise build_field_error(
                f"{field}.attribute",
                f"{count:,} examinees have no value; the attribute is required",
            )
    if attributes.weights is not None and not np.nansum(attributes.weights):
        raise build_field_error("weights.attribute", "all the weights are 0")
    return attributes
