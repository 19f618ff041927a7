"""Evaluates each mark on an item to an outcome and a credit, a proportion of its points."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from examlens.exams.constructed_responses import parse_decimal, parse_number, remove_spaces
from examlens.exams.marks import (
    CORRECT_MARKS,
    EMPTY,
    NO_CELL,
    WRONG_MARKS,
    parse_key,
    split_booklet_mark,
    split_symbols,
)
from examlens.exams.scheme import Codes, KeyedItem, Rules
from examlens.psychometrics.models.definitions import BLANK, CORRECT, NOT_PRESENTED, OUTCOMES, WRONG

DEFAULT_BLANKS = ("", ".", "-", "*")
UNDECLARED = 255
# A mean rating is rounded to this many decimals, less trailing zeros, and is read as its fraction.
MEAN_DECIMALS = 10
_MAX_MEAN_DENOMINATOR = 10**4
_NO_CREDIT, _FULL_CREDIT = Fraction(0), Fraction(1)


@dataclass(frozen=True)
class MarkValue:
    outcome: int
    credit: Fraction = _NO_CREDIT
    penalty: Fraction = _NO_CREDIT  # a negative rating, as a proportion of the item's points

    @staticmethod
    def from_credit(credit: Fraction) -> MarkValue:
        if credit < 0:
            return MarkValue(WRONG, penalty=-credit)
        return MarkValue(CORRECT if credit == 1 else WRONG, credit)


_BLANK, _WRONG, _CORRECT = MarkValue(BLANK), MarkValue(WRONG), MarkValue(CORRECT, _FULL_CREDIT)
_UNKNOWN = MarkValue(UNDECLARED)


def is_answer_despite_codes(item: KeyedItem, mark: str, codes: Codes) -> bool:
    """Return whether `mark` is a valid answer to `item`, although `codes` also lists it.

    Codes are chosen to differ from the choices, but may equal a rating or a written answer.
    """
    if item.kind == "rated":
        return _compute_rating_credit(item, mark) is not None
    if not item.is_constructed_response:
        return False
    if mark in codes.correct or mark in codes.wrong:
        return True
    return len(mark) == 1 and (mark.isdigit() if item.kind == "numeric" else mark.isalnum())


def evaluate_marks(
    item: KeyedItem, marks: Sequence[str], rules: Rules, allows_multiple: bool
) -> list[MarkValue]:
    """`allows_multiple` is whether any key of the exam requires several choices."""
    declared_values = {
        mark: _CORRECT if name == "correct" else MarkValue(OUTCOMES[name])
        for name, codes in rules.codes
        for mark in codes
        if not is_answer_despite_codes(item, mark, rules.codes)
    }
    evaluate_answer = _create_evaluator(item, rules, allows_multiple)
    values = [declared_values.get(mark) or evaluate_answer(mark) for mark in marks]
    values[NO_CELL] = MarkValue(NOT_PRESENTED)
    # The not-presented codes follow the fixed marks. They are identified by index, since the same
    # text may occur later in the list as an answer.
    not_presented = sorted(set(rules.codes.not_presented) - {""}) if item.has_item_marks else []
    indices = slice(EMPTY + 1, EMPTY + 1 + len(not_presented))
    if list(marks[indices]) == not_presented:
        values[indices] = [MarkValue(NOT_PRESENTED)] * len(not_presented)
    return values


MarkEvaluator = Callable[[str], MarkValue]


def _create_evaluator(item: KeyedItem, rules: Rules, allows_multiple: bool) -> MarkEvaluator:
    if item.kind == "rated":
        return lambda mark: _to_mark_value(mark, _compute_rating_credit(item, mark), _UNKNOWN)
    if item.is_constructed_response:
        credit = (
            create_numeric_matcher(item) if item.kind == "numeric" else _create_text_matcher(item)
        )
        return lambda mark: _to_mark_value(mark, credit(mark), _WRONG)
    if item.booklet_keys:
        return _create_booklet_evaluator(item, rules, allows_multiple)
    if item.key:
        return _create_choice_evaluator(item.key, rules, allows_multiple)
    scored = dict.fromkeys(DEFAULT_BLANKS, _BLANK)
    scored |= {} if rules.codes.correct else dict.fromkeys(CORRECT_MARKS, _CORRECT)
    scored |= {} if rules.codes.wrong else dict.fromkeys(WRONG_MARKS, _WRONG)
    return lambda mark: scored.get(mark, _UNKNOWN)


def _to_mark_value(mark: str, credit: Fraction | None, default: MarkValue) -> MarkValue:
    if credit is not None:
        return MarkValue.from_credit(credit)
    return _BLANK if mark in DEFAULT_BLANKS else default


def _create_choice_evaluator(key: str, rules: Rules, allows_multiple: bool) -> MarkEvaluator:
    credits, choices = parse_key(key), set(rules.choices)

    def evaluate(mark: str) -> MarkValue:
        offered = mark in choices or (allows_multiple and choices >= set(split_symbols(mark)))
        return _to_mark_value(mark, credits.get(mark, _NO_CREDIT if offered else None), _UNKNOWN)

    return evaluate


def _create_booklet_evaluator(
    item: KeyedItem, rules: Rules, allows_multiple: bool
) -> MarkEvaluator:
    get_evaluator = cache(lambda key: _create_choice_evaluator(key, rules, allows_multiple))

    def evaluate(mark: str) -> MarkValue:
        booklet, printed = split_booklet_mark(mark)
        key = item.booklet_keys.get(booklet)
        return get_evaluator(key)(printed) if key else _to_mark_value(mark, None, _UNKNOWN)

    return evaluate


def _compute_rating_credit(item: KeyedItem, mark: str) -> Fraction | None:
    score, maximum = parse_decimal(mark), Fraction(str(item.max_score))
    minimum = Fraction(str(item.min_score or 0))
    if score is not None and MEAN_DECIMALS - 2 <= len(mark.partition(".")[2]) <= MEAN_DECIMALS:
        fraction = score.limit_denominator(_MAX_MEAN_DENOMINATOR)
        score = fraction if abs(fraction - score) * 10**MEAN_DECIMALS < 1 else score
    return score / maximum if score is not None and minimum <= score <= maximum else None


def create_numeric_matcher(item: KeyedItem) -> Callable[[str], Fraction | None]:
    credits, tolerance = item.get_credits(), Fraction(str(item.tolerance or 0))
    if not tolerance:
        return credits.get  # marks are normalized, so equal numbers have equal text
    targets = [(Fraction(mark), credit) for mark, credit in credits.items()]

    def find_best_credit(mark: str) -> Fraction | None:
        if (number := parse_number(mark)) is None:
            return None
        return max(
            (credit for target, credit in targets if abs(number - target) <= tolerance),
            default=None,
        )

    return find_best_credit


def _create_text_matcher(item: KeyedItem) -> Callable[[str], Fraction | None]:
    credits = {remove_spaces(mark): credit for mark, credit in item.get_credits().items()}
    return lambda mark: credits.get(remove_spaces(mark))
