"""Joins imported columns to an exam's examinees."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import chain

import numpy as np

from examlens.analysis.data.scores import IMPORT, IMPORT_STATUS, Scores
from examlens.core.errors import build_field_error, truncate
from examlens.core.limits import MAX_LISTED
from examlens.exams.constructed_responses import normalize_number, parse_number
from examlens.exams.exam import Exam
from examlens.exams.number_format import NumberFormat, describe_ambiguity
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.schemas.imports.settings import Import
from examlens.schemas.results.summary import Caution

MIN_MATCHED_PROPORTION = 0.1  # of the smaller side of a join
MAX_IMPORTED_VALUE = 10**9


class ImportStatus(IntEnum):
    """Stored for each examinee. An erasure sets an integer column to 0."""

    ERASED = 0
    PRESENT = 1
    ABSENT = 2  # in the source, but absent from what the column scores
    UNMATCHED = 3


@dataclass(frozen=True)
class SourceColumn:
    examinee_ids: Sequence[str]  # empty for an erased examinee
    values: Floats
    statuses: Integers


@dataclass(frozen=True)
class SourceRemainder:
    """A source's examinees who are not in the exam. Indices, so that an erasure leaves no id."""

    count: int
    examinee_indices: list[int]  # the first `MAX_LISTED`


type SourceLoader = Callable[[str, Import], SourceColumn]  # takes the import's name and settings


def reject_job_import(name: str, _settings: Import) -> SourceColumn:
    """The `SourceLoader` of an analysis without a database."""
    message = "only the service can import from a job; add the column to the file as an `attribute`"
    raise build_field_error(f"imports.{name}.job_id", message)


def get_absent_mask(statuses: Integers) -> Bools:
    return statuses >= ImportStatus.ABSENT


def join_imports(
    exam: Exam, imports: Mapping[str, Import], load_source: SourceLoader
) -> tuple[Scores, dict[str, SourceRemainder]]:
    """Return each import's column of values and of statuses, and each source's remainder."""
    columns, remainders = Scores(), {}
    examinee_ids = list(chain.from_iterable(exam.iter_examinee_ids())) if imports else []
    is_erased = np.array([not examinee_id for examinee_id in examinee_ids], dtype=bool)
    for name, settings in imports.items():
        if settings.attribute:
            values = _read_numbers(exam, settings.attribute, f"imports.{name}.attribute")
            statuses = np.where(np.isnan(values), ImportStatus.UNMATCHED, ImportStatus.PRESENT)
        else:
            source = load_source(name, settings)
            rows, remainder = _match_ids(examinee_ids, source.examinee_ids)
            values = np.append(source.values, np.nan)[rows]
            statuses = np.append(source.statuses, ImportStatus.UNMATCHED)[rows]
            remainders[name] = SourceRemainder(len(remainder), remainder[:MAX_LISTED].tolist())
        columns[IMPORT + name] = np.where(is_erased, np.nan, values)
        columns[IMPORT_STATUS + name] = np.where(is_erased, ImportStatus.ERASED, statuses)
    return columns, remainders


def check_matches(
    imports: Mapping[str, Import], columns: Scores, is_present: Bools
) -> Iterator[Caution]:
    """Warn of each import that lacks an examinee who is present.

    No rule on ids can tell a mistyped id from a new examinee, so the job must confirm their number.
    The messages omit it, since it would reveal whether an erased examinee had a match.
    """
    for name, settings in imports.items():
        is_unmatched = columns[IMPORT_STATUS + name] == ImportStatus.UNMATCHED
        if not is_unmatched[is_present].any():
            continue
        message = (
            f"Some examinees have no entry in the import '{name}', and count as absent from it."
        )
        if settings.attribute or is_unmatched.sum() <= settings.max_unmatched_count:
            yield Caution(code="unmatched_import", message=message)
        else:
            message += (
                " Compare the unmatched ids in the job's `imports`. Correct those that differ "
                "between the exams, and give the number of examinees who did not take the source "
                f"in `imports.{name}.max_unmatched_count`."
            )
            yield Caution(code="unconfirmed_import", message=message)


def validate_imports(exam: Exam, imports: Mapping[str, Import], load_source: SourceLoader) -> None:
    """Reject an attribute that is not numeric, and a join on ids that do not correspond."""
    examinee_ids = list(chain.from_iterable(exam.iter_examinee_ids())) if imports else []
    for name, settings in imports.items():
        if not settings.attribute:
            source_ids = load_source(name, settings).examinee_ids
            _validate_join(examinee_ids, source_ids, f"imports.{name}.job_id")
        elif np.isnan(
            _read_numbers(exam, settings.attribute, field := f"imports.{name}.attribute")
        ).all():
            raise build_field_error(field, "no examinee has a value")


def normalize_id(examinee_id: str) -> str:
    """Ignore letter case, and the leading zeros that spreadsheets drop."""
    return examinee_id.casefold().lstrip("0")


def _match_ids(examinee_ids: Sequence[str], source_ids: Sequence[str]) -> tuple[Integers, Integers]:
    """Return each examinee's index in `source_ids` or -1, and the source's unmatched indices."""
    indices = {source_id: index for index, source_id in enumerate(source_ids) if source_id}
    rows = np.fromiter((indices.pop(it, -1) for it in examinee_ids), np.intp, len(examinee_ids))
    return rows, np.fromiter(indices.values(), np.intp, len(indices))


def _validate_join(examinee_ids: Sequence[str], source_ids: Sequence[str], field: str) -> None:
    rows, remainder = _match_ids(examinee_ids, source_ids)
    unmatched_indices = np.flatnonzero(rows < 0).tolist()
    unmatched = [examinee_ids[index] for index in unmatched_indices if examinee_ids[index]]
    variants = {normalize_id(source_ids[index]): source_ids[index] for index in remainder}
    for examinee_id in unmatched:
        if variant := variants.get(normalize_id(examinee_id)):
            raise build_field_error(
                field,
                f"the id '{truncate(examinee_id)}' is '{truncate(variant)}' in the source, which "
                "differs only in letter case or leading zeros; upload both with the same ids",
            )
    matched_count = int(np.count_nonzero(rows >= 0))
    smaller_count = matched_count + min(len(unmatched), len(remainder))
    if matched_count < max(MIN_MATCHED_PROPORTION * smaller_count, 1):
        message = (
            f"only {matched_count:,} of {matched_count + len(unmatched):,} examinee ids are in the "
            f"source, and at least {MIN_MATCHED_PROPORTION:.0%} of the smaller side must match"
        )
        if unmatched and len(remainder):
            message += (
                f"; this dataset has ids such as '{truncate(unmatched[0])}', and the source "
                f"'{truncate(source_ids[remainder[0]])}'"
            )
        raise build_field_error(field, message)


def _read_numbers(exam: Exam, attribute: str, field: str) -> Floats:
    """Read each examinee's number, with NaN for an empty value."""
    exam.contents.check_attribute(attribute, field)

    @cache
    def parse_value(text: str | None) -> float:
        if text is None:
            return math.nan
        if len(readings := NumberFormat().list_readings(text)) > 1:
            raise build_field_error(field, describe_ambiguity(readings, is_upload=False))
        number = parse_number(normalize_number(readings[0]))
        if number is None or abs(number) > MAX_IMPORTED_VALUE:
            raise build_field_error(
                field,
                f"each value must be empty or a number within ±{MAX_IMPORTED_VALUE:,}, "
                f"got '{truncate(text)}'",
            )
        return float(number)

    return np.fromiter(map(parse_value, chain.from_iterable(exam.iter_attribute(attribute))), float)
