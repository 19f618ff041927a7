"""Makes each score equal to the total that the export reports, or rejects the upload."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import polars as pl

from examlens.core.errors import Fault, InputError, OptionsPatch, truncate
from examlens.core.limits import MAX_LISTED
from examlens.exams.adjustments import (
    ADJUSTMENT_ATTRIBUTE,
    MAX_ADJUSTMENT,
    MAX_DECIMALS,
    build_marking,
)
from examlens.exams.constructed_responses import normalize_number
from examlens.exams.marking import Marking
from examlens.exams.scheme import Points
from examlens.exams.uploads.options import Options, TotalDifference
from examlens.ingest.sources.export import Export
from examlens.ingest.validation.data_hash import compute_data_hash
from examlens.ingest.validation.loaded_exam import LoadedExam
from examlens.psychometrics.data.arrays import Bools, Floats

SUM_ITEMS: OptionsPatch = {"totals": "items"}
RESET_POINTS: OptionsPatch = {"points": Points().model_dump()}
_EPSILON = 10.0**-MAX_DECIMALS  # a smaller difference is floating-point error
_DEFAULT_MARK_ERROR = 0.005


def reconcile_totals(
    exam: LoadedExam, export: Export, totals: Floats, options: Options, *, has_exact_marks: bool
) -> LoadedExam:
    """Return `exam` with scores that equal `totals`, which is NaN where there is no total.

    `has_exact_marks` means that the items have the platform's unrounded points, so that their
    sum is more precise than the displayed total.
    """
    is_compared = ~np.isnan(totals)
    if not is_compared.any():
        return exam
    marking = build_marking(exam.scheme, exam.contents)
    sums = marking.sum_score_units(exam.responses.cells) / marking.denominator
    errors = np.where(is_compared, np.abs(sums - totals), 0)
    total_error = 0.5 * 10.0**-export.total_decimals + _EPSILON
    if options.totals == "items":
        return _list_differences(exam, totals, sums, errors > total_error)
    is_unexplained = errors > total_error + _bound_mark_error(exam, export, marking)
    has_custom_points = options.points != Points()
    if is_unexplained.any() and (options.totals is None or has_custom_points):
        raise _build_mismatch_error(exam, export, totals, sums, is_unexplained)
    exam = _list_differences(exam, totals, sums, np.zeros_like(is_compared))
    tolerance = total_error if has_exact_marks else _EPSILON
    if errors.max() <= tolerance and _have_same_ties(sums[is_compared], totals[is_compared]):
        return exam
    return _adjust_scores(exam, marking, totals)


def _bound_mark_error(exam: LoadedExam, export: Export, marking: Marking) -> Floats | float:
    if export.max_rounding_error is not None:
        return export.max_rounding_error
    is_fractional = (marking.units % marking.denominator != 0).astype(np.int64)
    return np.asarray(_DEFAULT_MARK_ERROR * exam.responses.cells.sum_by_examinee(is_fractional))


def _have_same_ties(sums: Floats, totals: Floats) -> bool:
    pairs = pl.DataFrame({"sum": sums, "total": totals.round(MAX_DECIMALS) + 0.0}).unique()
    return pairs["sum"].n_unique() == pairs["total"].n_unique() == pairs.height


def _list_differences(
    exam: LoadedExam, totals: Floats, sums: Floats, is_different: Bools
) -> LoadedExam:
    indices = np.flatnonzero(is_different)
    differences = [
        TotalDifference(
            examinee_id=exam.responses.ids[index], in_file=totals[index], score=sums[index]
        )
        for index in indices[:MAX_LISTED].tolist()
    ]
    update = {"total_difference_count": len(indices), "total_differences": differences}
    return replace(exam, reading=exam.reading.model_copy(update=update))


def _build_mismatch_error(
    exam: LoadedExam, export: Export, totals: Floats, sums: Floats, is_different: Bools
) -> InputError:
    index = int(is_different.argmax())
    if exam.scheme.rules.points == Points():
        cause, alternative = export.mismatch_cause, {"totals": "source"}
        advice = "or to `source` to keep the file's totals"
    else:
        cause, alternative = "`points` differs from the platform's marking", RESET_POINTS
        advice = "or remove `points`"
    message = (
        f"the total of '{truncate(exam.responses.ids[index])}' is {totals[index]:g}, but the items "
        f"sum to {sums[index]:g} (totals that differ: {int(is_different.sum()):,}). The likely "
        f"cause is that {cause}. Set `totals` to `items` to sum the items, {advice}"
    )
    return InputError(
        Fault(
            message=message,
            file="responses",
            row=exam.responses.rows[index],
            option="totals",
            options=[alternative, SUM_ITEMS],
        )
    )


def _adjust_scores(exam: LoadedExam, marking: Marking, totals: Floats) -> LoadedExam:
    """Store each difference between the total and the sum of the items, exactly."""
    responses = exam.responses
    if ADJUSTMENT_ATTRIBUTE in responses.attributes:
        message = f"the attribute name '{ADJUSTMENT_ATTRIBUTE}' is reserved; rename the column"
        raise InputError(Fault(message=message, file="responses", column=ADJUSTMENT_ATTRIBUTE))
    if np.nanmax(np.abs(totals)) > MAX_ADJUSTMENT:
        message = f"a total exceeds the limit of ±{MAX_ADJUSTMENT:,}; set `totals` to `items`"
        raise InputError(Fault(message=message, file="responses", options=[SUM_ITEMS]))
    totals = totals.round(MAX_DECIMALS)
    decimals = next(
        count
        for count in range(MAX_DECIMALS + 1)
        if np.array_equal(totals.round(count), totals, equal_nan=True) or count == MAX_DECIMALS
    )
    marking = marking.refine_units(10**decimals)
    differences = np.rint(totals * marking.denominator) - marking.sum_score_units(responses.cells)
    units = pl.Series(np.nan_to_num(differences).astype(np.int64))
    texts = {
        unit_count: normalize_number(str(Fraction(unit_count, marking.denominator)))
        if unit_count
        else None
        for unit_count in units.unique()
    }
    column = units.replace_strict(texts, return_dtype=pl.String)
    responses = replace(responses, attributes=responses.attributes | {ADJUSTMENT_ATTRIBUTE: column})
    contents = exam.contents.model_copy(
        update={
            "attributes": list(responses.attributes),
            "adjustment_denominator": marking.denominator,
            "data_hash": compute_data_hash(responses, exam.contents.marks, exam.contents.own_marks),
        }
    )
    reading = exam.reading.model_copy(update={"adjustment_count": column.count()})
    return replace(exam, responses=responses, contents=contents, reading=reading)
