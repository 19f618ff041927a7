"""The marking scheme: items with their keys and points, and what each code means."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)

from examlens.core.documents import NO_NUL, Document, Name
from examlens.core.limits import MAX_MARKS
from examlens.exams.constructed_responses import parse_response_key
from examlens.exams.marks import normalize_key, normalize_mark, parse_key, split_symbols
from examlens.exams.shuffling import normalize_booklet_name, normalize_order

Mark = Annotated[str, StringConstraints(max_length=60), AfterValidator(normalize_mark)]
Marks = Annotated[list[Mark], Field(max_length=MAX_MARKS)]
Key = Annotated[
    Annotated[str, StringConstraints(max_length=200, pattern=NO_NUL)] | None,
    BeforeValidator(lambda key: None if isinstance(key, str) and not key.strip() else key),
]
ChoiceKey = Annotated[str, StringConstraints(max_length=200), AfterValidator(normalize_key)]
ChoiceOrder = Annotated[str, StringConstraints(max_length=60), AfterValidator(normalize_order)]
BookletName = Annotated[Name, AfterValidator(normalize_booklet_name)]
Tolerance = Annotated[float, Field(ge=0)]
PointValue = Annotated[float, Field(ge=-1000, le=1000)]
ItemType = Literal["choice", "rated", "numeric", "text"]
AnnulledItems = Literal["credit_all", "drop"]


def find_duplicates[T](values: Iterable[T]) -> list[T]:
    return [value for value, count in Counter(values).items() if count > 1]


class Points(Document):
    """The points that an answer earns for each outcome."""

    correct: PointValue = 1
    """The points for a correct answer."""
    wrong: PointValue = 0
    """The points for a wrong answer. Make them negative for negative marking."""
    blank: PointValue = 0
    """The points for an item that is left blank."""


class Codes(Document):
    """Marks that stand for an outcome, whatever the key."""

    correct: Marks = []
    """The marks that stand for a correct answer. If none are listed, `1` and `TRUE` are correct on
    items without a key."""
    wrong: Marks = []
    """The marks that stand for a wrong answer. If none are listed, `0` and `FALSE` are wrong on
    items without a key."""
    blank: Marks = []
    """The marks that stand for a blank, in addition to the empty cell, `.`, `-` and the double mark
    `*`."""
    not_presented: Marks = []
    """The marks that stand for an item that the examinee was not given."""

    @model_validator(mode="after")
    def _validate_unique_codes(self) -> Self:
        if duplicates := find_duplicates(mark for _, marks in self for mark in set(marks)):
            raise ValueError(f"the code '{duplicates[0]}' is declared with two meanings")
        return self


class KeyedItem(Document):
    item_id: Name
    """The item's id."""
    type: ItemType | None = None
    """The kind of answer that the item takes. The default is `rated` if it has a `max_score`, and
    `choice` if it has a key. A `numeric` or `text` item takes any answer, which is correct if it
    matches the key."""
    key: Key = None
    """The correct answer. `BD` is exactly B and D, `A|C` accepts either, and `A|C=0.5` gives C half
    the points. A credit may also be a fraction, such as 2/3. The key is null if the answers are
    already scored."""
    annulled: bool = False
    """Whether the item is annulled, which leaves it out of calibration and statistics."""
    max_score: Annotated[float, Field(gt=0, le=1000)] | None = None
    """The highest mark of a rated item, whose marks are the numbers from 0 to this that a marker
    gave."""
    min_score: Annotated[float, Field(ge=-1000, le=0)] | None = None
    """The lowest mark of a rated item that has negative marks. The default is 0. A negative mark
    costs its points, and the models treat it as 0."""
    tolerance: Tolerance | None = None
    """For a `numeric` item, how far an answer may be from the key and still be correct. The default
    is 0."""
    pretest: bool = False
    """Whether this is a pretest item, which is calibrated and checked but counts in nobody's
    score."""
    topics: list[Name] = []
    """The content areas that the item belongs to."""
    booklet_keys: dict[BookletName, ChoiceKey] = {}
    """The item's key in each booklet. Use it if the booklets shuffle the choices in orders that you
    do not know."""
    booklet_choices: dict[BookletName, ChoiceOrder] = {}
    """The order of the item's choices in each booklet that shuffles them. `CADB` means that the
    printed A is the item's own C. `key` is written in the item's own choices."""
    points_correct: PointValue | None = None
    """The points for a correct answer to this item, overriding the exam's."""
    points_wrong: PointValue | None = None
    """The points for a wrong answer to this item, overriding the exam's."""
    points_blank: PointValue | None = None
    """The points for leaving this item blank, overriding the exam's."""

    @field_validator("key")
    @classmethod
    def _validate_key(cls, key: str | None, info: ValidationInfo) -> str | None:
        if key is None or "type" not in info.data:  # a faulty type has its own message
            return key
        if info.data["type"] not in ("numeric", "text"):
            return normalize_key(key)
        parse_response_key(key, numeric=info.data["type"] == "numeric")
        return " ".join(key.split())

    @model_validator(mode="after")
    def _validate_field_combination(self) -> Self:
        kind, by_booklet = self.kind, self.booklet_keys or self.booklet_choices
        if kind == "rated" and not self.max_score:
            raise ValueError("a rated item needs `max_score`")
        if self.max_score and (kind != "rated" or self.key):
            raise ValueError(
                "`max_score` is for a rated item, which has no key; for the points of an item "
                "with a key, use `points_correct`"
            )
        if self.min_score and kind != "rated":
            raise ValueError("`min_score` is for a rated item, which needs `max_score`")
        if kind == "rated" and self.points_wrong:
            raise ValueError("a rated item earns its mark, so leave `points_wrong` empty")
        if self.tolerance and kind != "numeric":
            raise ValueError("`tolerance` needs the `type` numeric; set that, or leave it empty")
        if self.is_constructed_response and not (self.key or self.annulled):
            raise ValueError(f"a {kind} item needs a `key`")
        if by_booklet and not ((kind == "choice" and self.key) or (kind is None and self.annulled)):
            raise ValueError("only a choice item with a `key` can differ between booklets")
        if self.booklet_keys and self.booklet_choices:
            raise ValueError("give `booklet_choices` or `booklet_keys`, not both")
        for order in set(self.booklet_choices.values()):
            if not set(order) >= {
                symbol for mark in self.get_credits() for symbol in split_symbols(mark)
            }:
                raise ValueError(f"the key {self.key} is not among the item's choices, {order}")
        return self

    @property
    def kind(self) -> ItemType | None:
        """None for an item whose answers come scored as right or wrong."""
        if self.type and self.type != "choice":
            return self.type
        if self.max_score and not self.type:
            return "rated"
        return "choice" if self.key else None

    @property
    def is_constructed_response(self) -> bool:
        """Whether the item takes any number or text as an answer, rather than a choice."""
        return self.type in ("numeric", "text")

    @property
    def has_item_marks(self) -> bool:
        """Whether the item's marks are kept in a list of its own, rather than in the exam's."""
        return bool(self.is_constructed_response or self.max_score or self.booklet_keys)

    @property
    def choice_keys(self) -> list[str]:
        """A choice item's distinct keys: one, or several if its booklets have their own."""
        if self.kind != "choice" or not self.key:
            return []
        return list(dict.fromkeys(self.booklet_keys.values())) or [self.key]

    def get_credits(self) -> dict[str, Fraction]:
        """Return the credit of each mark that the key accepts."""
        if self.key and self.is_constructed_response:
            return parse_response_key(self.key, numeric=self.type == "numeric")
        return parse_key(self.key) if self.key else {}

    @property
    def has_partial_credit(self) -> bool:
        """Whether the item is modeled with ordered categories, and not as dichotomous."""
        keys = [parse_key(key) for key in self.choice_keys] or [self.get_credits()]
        credits = (credit for key in keys for credit in key.values())
        return self.kind == "rated" or any(0 < credit < 1 for credit in credits)

    def is_pretest(self, default: Points) -> bool:
        """An item that is worth no points also counts as a pretest item."""
        return self.pretest or not any(self.get_points(default))

    def get_points(self, default: Points) -> tuple[float, float, float]:
        """Return the points for (correct, wrong, blank). A rated item earns its mark."""
        if self.max_score:
            correct = self.max_score if self.points_correct is None else self.points_correct
            return correct, 0.0, self.points_blank or 0.0
        return (
            default.correct if self.points_correct is None else self.points_correct,
            default.wrong if self.points_wrong is None else self.points_wrong,
            default.blank if self.points_blank is None else self.points_blank,
        )


class Item(KeyedItem):
    """One question of the exam."""

    section: Name = "all"
    """The section that the item belongs to. Each section is calibrated on its own."""


class Rules(Document):
    """How marks become outcomes and points."""

    choices: Marks = []
    """The choices that an item with a key offers. By default, they are the symbols in the keys, and
    those in the file that continue their run without a gap. 0 and 9 count only if they are a
    key."""
    codes: Codes = Codes()
    """The marks that have a fixed meaning, whatever the key."""
    points: Points = Points()
    """The points that each outcome adds to the rule-based score."""
    annulled_items: AnnulledItems = "credit_all"
    """How an annulled item is scored. `credit_all` gives everyone its points, and `drop` gives them
    to nobody."""


class Scheme(Document):
    items: list[Item]
    rules: Rules

    def get_scored_indices(self) -> list[int]:
        """Return the indices of the items that are neither annulled nor pretest."""
        return [
            index
            for index, item in enumerate(self.items)
            if not (item.annulled or item.is_pretest(self.rules.points))
        ]

    def get_topic_indices(self) -> dict[str, list[int]]:
        """Return the indices of each topic's items, excluding pretest items."""
        indices: dict[str, list[int]] = {}
        for index, item in enumerate(self.items):
            if item.is_pretest(self.rules.points):
                continue
            for topic in dict.fromkeys(item.topics):
                indices.setdefault(topic, []).append(index)
        return dict(sorted(indices.items()))

    def get_section_indices(self) -> dict[str, list[int]]:
        """Return the indices of each section's items."""
        indices: dict[str, list[int]] = {}
        for index, item in enumerate(self.items):
            indices.setdefault(item.section, []).append(index)
        return indices
