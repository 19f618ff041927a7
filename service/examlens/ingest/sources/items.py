"""Derives an item that reproduces the points that the platform gave each answer.

If the points are a function of the answer, the item gets a key, which supports revisions and
distractor analysis. Otherwise it is a rated item, and only the points are stored.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from pydantic import ValidationError

from examlens.exams.constructed_responses import normalize_text, remove_spaces
from examlens.exams.mark_evaluation import DEFAULT_BLANKS
from examlens.exams.marks import is_letter_set
from examlens.exams.scheme import Item, Points
from examlens.ingest.sources.export import Answer, Question, UnreadableExportError

BLANK, DOUBLE_MARK = ".", "*"
_MAX_POINTS = 1000
_MAX_DISTINCT_ANSWERS, _MAX_ANSWER_LENGTH = 1000, 200  # beyond these, they are essays

DistinctAnswers = Sequence[tuple[str, Answer]]  # each distinct answer, with its sheet's version


@dataclass(frozen=True)
class DerivedItem:
    item: Item
    mark: Callable[[Answer], str]  # for an answer that is not blank


def derive_item(
    question: Question,
    answers: DistinctAnswers,
    *,
    by_version: bool,
    prefers_dichotomous: bool = False,
) -> DerivedItem:
    """Derive the item for `question` from its distinct `answers`.

    With `prefers_dichotomous`, a question without partial marks is dichotomous and not rated,
    so that the exam's `points` can apply to it.
    """
    maximum = _infer_maximum(answers)
    marks = {answer.points for _, answer in answers if answer.points is not None}
    penalties = {mark for mark in marks if mark < 0}
    # An exact weight is that of the stated maximum, which a marker may have exceeded.
    weight = (
        question.exact_points if any(answer.maximum == maximum for _, answer in answers) else None
    )
    penalty = min(penalties, default=None)
    fields: dict[str, Any] = {
        "item_id": question.item_id,
        "points_correct": weight or maximum,
        "points_wrong": penalty,
    }
    if len(penalties) <= 1 and (keys := _infer_keys(question, answers, maximum, penalty or 0)):
        with suppress(ValidationError):  # the answers may not fit the syntax of a key
            item = Item(
                **fields,
                key=keys[min(keys)],
                type=None if question.has_choices else "text",
                booklet_keys=keys if by_version else {},
            )
            return DerivedItem(
                item, _to_choice_mark if question.has_choices else lambda answer: answer.text or ""
            )
    is_dichotomous = len(penalties) <= 1 and not any(0 < mark < maximum for mark in marks)
    if is_dichotomous and penalties:
        # Beside a penalty, an answer that earns nothing is "I don't know".
        return DerivedItem(
            Item(**fields), lambda answer: str(int(answer.points > 0)) if answer.points else BLANK
        )
    if is_dichotomous and prefers_dichotomous:
        return DerivedItem(Item(**fields), lambda answer: "1" if answer.points else "0")
    rated = Item(
        item_id=question.item_id, max_score=maximum, min_score=penalty, points_correct=weight
    )
    return DerivedItem(rated, lambda answer: repr(answer.points))


def get_custom_points(points: Points) -> dict[str, float]:
    """Return the members of `points` that differ from their defaults."""
    return points.model_dump(exclude_defaults=True)


def overrides_points(item: Item, points: Points) -> bool:
    """Return whether the points of `item` contradict a custom member of `points`."""
    effective = dict(zip(Points.model_fields, item.get_points(points), strict=True))
    return any(effective[name] != value for name, value in get_custom_points(points).items())


def apply_points(item: Item, points: Points) -> Item:
    """Let the custom members of `points` replace the export's. A rated item keeps its marks."""
    if item.max_score:
        return item
    return item.model_copy(update={f"points_{name}": None for name in get_custom_points(points)})


def _to_choice_mark(answer: Answer) -> str:
    text = answer.text or ""
    is_double_mark = (
        is_letter_set(text) and not answer.points and not is_letter_set(answer.key or "")
    )
    return DOUBLE_MARK if is_double_mark else text


def _infer_maximum(answers: DistinctAnswers) -> float:
    max_earned = max((answer.points or 0 for _, answer in answers), default=0)
    stated_maxima = {answer.maximum for _, answer in answers if answer.maximum is not None}
    if len(stated_maxima) > 1:
        raise UnreadableExportError("its maximum differs between examinees")
    if (
        max((*stated_maxima, *(abs(answer.points or 0) for _, answer in answers)), default=0)
        > _MAX_POINTS
    ):
        raise UnreadableExportError(f"its points are beyond the limit of ±{_MAX_POINTS:,}")
    return max(max_earned, *stated_maxima, 0) or 1.0  # a marker may give more than the maximum


def _infer_keys(
    question: Question, answers: DistinctAnswers, maximum: float, penalty: float
) -> dict[str, str]:
    """Return the key of each version, or {} if the points are not a function of the answers."""
    points: dict[str, dict[str, float]] = {}
    spellings: dict[str, str] = {}
    for version, answer in answers:
        points_by_mark = points.setdefault(version if question.has_choices else "", {})
        scored_texts = [(answer.key, maximum)] if answer.key else []
        if answer.points is not None:
            if (
                not answer.text
                or answer.text in DEFAULT_BLANKS
                or len(answer.text) > _MAX_ANSWER_LENGTH
            ):
                return {}
            scored_texts.append((answer.text, answer.points))
        for text, earned in scored_texts:
            spellings.setdefault(mark := remove_spaces(normalize_text(text)), text)
            if points_by_mark.setdefault(mark, earned) != earned or penalty < earned <= 0:
                return {}
    keys = {}
    for version, points_by_mark in points.items():
        credits = {
            spellings[mark]: Fraction(str(value)) / Fraction(str(maximum))
            for mark, value in points_by_mark.items()
            if value > 0
        }
        # Several credited texts suggest manual grading, which is no evidence of a key.
        is_manually_graded = not question.has_choices and len(credits) > 1
        if (
            is_manually_graded
            or 1 not in credits.values()
            or len(points_by_mark) > _MAX_DISTINCT_ANSWERS
            or any(set(value) & set("|=") for value in credits)
        ):
            return {}
        keys[version] = "|".join(
            value if credits[value] == 1 else f"{value}={credits[value]}"
            for value in sorted(credits)
        )
    return keys


def merge_listed_item(derived: Item, declared: Item) -> Item:
    """Merge `declared`, from the items file, into `derived`, from the export."""
    overrides = declared.model_dump(exclude_unset=True)
    if declared.key and not declared.is_constructed_response:
        keys = derived.choice_keys or [derived.key or declared.key]
        if normalize_text(declared.key) not in {
            normalize_text(Item(item_id="any", key=key).key or "") for key in keys
        }:
            raise UnreadableExportError(
                "the items file has another key for it; drop that, and change it by a revision"
            )
        del overrides["key"]
        overrides.pop("type", None)
    elif declared.key and derived.type != "text":
        raise UnreadableExportError(
            "the export's points do not follow a key, so drop its key from the items file"
        )
    if declared.max_score and derived.key:
        overrides.pop("max_score"), overrides.pop("type", None)
    try:
        return Item.model_validate(derived.model_dump() | overrides)
    except ValidationError as error:
        raise UnreadableExportError(
            f"the items file does not fit it: {error.errors()[0]['msg']}"
        ) from None
