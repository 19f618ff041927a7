"""Changes to an exam's points, in a revision or a scenario."""

from typing import Self

from pydantic import model_validator

from examlens.core.documents import Document
from examlens.core.errors import build_field_error
from examlens.exams.scheme import Item, Points, PointValue, Scheme


class PointChange(Document):
    """New points for an exam. An outcome that is left out keeps its points."""

    correct: PointValue | None = None
    """The new points for a correct answer."""
    wrong: PointValue | None = None
    """The new points for a wrong answer."""
    blank: PointValue | None = None
    """The new points for a blank."""
    override_items: bool = False
    """Whether the new points also replace an item's own `points_correct`, `points_wrong` or
    `points_blank`. By default such an item keeps them, as in an upload. Rated items always do."""

    @model_validator(mode="after")
    def _require_points(self) -> Self:
        if not self.get_values():
            raise ValueError("give `correct`, `wrong` or `blank`")
        return self

    def get_values(self) -> dict[str, float]:
        return self.model_dump(include=set(Points.model_fields), exclude_none=True)

    def is_overridden_by(self, item: Item) -> bool:
        """Return whether `item` keeps its own value for an outcome that this change sets."""
        return not (self.override_items or item.max_score) and any(
            getattr(item, f"points_{outcome}") not in (None, value)
            for outcome, value in self.get_values().items()
        )


def apply_point_change(scheme: Scheme, change: PointChange, field: str) -> Scheme:
    """Return `scheme` with the new points. `field` is the path of `change` in the request."""
    values = change.get_values()
    points = scheme.rules.points.model_copy(update=values)
    if points.correct <= max(points.wrong, points.blank):
        raise build_field_error(
            field,
            f"`correct` must exceed `wrong` and `blank`, got {points.correct:g}, "
            f"{points.wrong:g} and {points.blank:g}",
        )
    cleared = {f"points_{outcome}": None for outcome in values if change.override_items}
    # An item that is worth no points is a pretest item, and must remain one.
    items = [
        item
        if item.max_score or item.is_pretest(scheme.rules.points)
        else item.model_copy(update=cleared)
        for item in scheme.items
    ]
    revised = Scheme(items=items, rules=scheme.rules.model_copy(update={"points": points}))
    scored = [(scheme.items[index], items[index]) for index in scheme.get_scored_indices()]
    if any(change.is_overridden_by(old) for old, _ in scored) and all(
        old.get_points(scheme.rules.points) == new.get_points(points) for old, new in scored
    ):
        raise build_field_error(
            field,
            "no item's points would change, because the items have their own; set "
            "`override_items` to true to replace them",
        )
    return revised
