"""The examinee attributes that a job's settings name: weights, groups and DIF groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from examlens.core.errors import build_field_error, truncate
from examlens.exams.exam import Exam
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.schemas.job_settings import DifSettings, Groups, Weights

MAX_WEIGHT = 1e12
MIN_GROUP_SIZE = 5  # no statistic is stored for a named group with fewer examinees
POOLED_GROUP = "(small groups)"  # the name under which such groups are calibrated together


@dataclass(frozen=True)
class Grouping:
    names: list[str]  # the reference first
    indices: Integers  # each examinee's index in `names`; len(names) if missing

    @classmethod
    def from_attribute(cls, exam: Exam, attribute: str, names: list[str]) -> Grouping:
        indices_by_name: dict[str | None, int] = {name: index for index, name in enumerate(names)}
        values = chain.from_iterable(exam.iter_attribute(attribute))
        return cls(
            names,
            np.fromiter(
                (indices_by_name.get(value, len(names)) for value in values), dtype=np.uint8
            ),
        )

    @classmethod
    def from_calibration(cls, exam: Exam, attribute: str, names: list[str]) -> Grouping:
        """Assign every examinee to one of a calibration's groups."""
        values = chain.from_iterable(exam.iter_attribute(attribute))
        return cls(names, assign_groups(values, names).astype(np.uint8))


def assign_groups(values: Iterable[str | None], names: Sequence[str]) -> Integers:
    """Return each value's index in `names`, which are a calibration's groups.

    Any other value gets the index of `POOLED_GROUP` if there is one, or else of the reference.
    """
    indices: dict[str | None, int] = {name: index for index, name in enumerate(names)}
    default_index = indices.get(POOLED_GROUP, 0)
    return np.fromiter((indices.get(value, default_index) for value in values), dtype=np.intp)


def get_group_indices(exam: Exam, attribute: str) -> Integers:
    """Return an index per distinct value of `attribute`, with -1 for a missing value."""
    indices_by_value: dict[str | None, int] = {None: -1}
    values = chain.from_iterable(exam.iter_attribute(attribute))
    return np.fromiter(
        (indices_by_value.setdefault(value, len(indices_by_value) - 1) for value in values),
        dtype=np.intp,
    )


def read_groups(
    exam: Exam, settings: DifSettings | Groups, field: str, max_group_count: int
) -> Grouping:
    values: set[str | None] = set()
    for chunk in exam.iter_attribute(settings.attribute):
        values.update(chunk)
        if len(values - {None}) > max_group_count:
            raise build_field_error(
                f"{field}.attribute", f"the attribute has more than {max_group_count} values"
            )
    other_names = sorted(
        value for value in values if value is not None and value != settings.reference
    )
    if settings.reference not in values or not other_names:
        message = (
            f"`{settings.attribute}` must have examinees in the reference group "
            f"'{settings.reference}' and in another group"
        )
        formatted_names = ", ".join(map(truncate, other_names[:20])) or "none"
        raise build_field_error(
            f"{field}.reference", f"{message}; the others are {formatted_names}"
        )
    grouping = Grouping.from_attribute(exam, settings.attribute, [settings.reference, *other_names])
    if (reference_size := np.count_nonzero(grouping.indices == 0)) < MIN_GROUP_SIZE:
        message = f"the reference group needs {MIN_GROUP_SIZE} examinees, and has {reference_size}"
        raise build_field_error(f"{field}.reference", f"{message}; choose a larger group")
    return grouping


def read_weights(exam: Exam, settings: Weights) -> Floats:
    """Read each examinee's weight, with NaN for a missing value."""

    def parse_weight(cell: str | None) -> float:
        try:
            if cell is None or 0 <= (weight := float(cell.replace(",", "."))) <= MAX_WEIGHT:
                return np.nan if cell is None else weight
        except ValueError:
            pass
        raise build_field_error(
            "weights.attribute",
            f"weight must be a number from 0 to {MAX_WEIGHT:g}, got '{truncate(cell or '')}'",
        )

    return np.fromiter(
        map(parse_weight, chain.from_iterable(exam.iter_attribute(settings.attribute))), float
    )
