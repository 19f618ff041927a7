"""Applies a revision's `ratings` to one examinee's scripts."""

from collections.abc import Mapping

from examlens.core.documents import Document, Name
from examlens.core.errors import Fault, FaultCollector, truncate
from examlens.exams.ratings import find_score_error
from examlens.exams.scheme import Item

# By item index, the scores by rater id. A blank script has none.
type Scripts = Mapping[int, Mapping[str, float]]


class RatingChange(Document):
    """A rating that is added, corrected or removed."""

    examinee_id: Name
    """The examinee's id."""
    item_id: Name
    """The id of an item that the upload's `ratings` part has."""
    rater_id: Name
    """The rater's id. If this rater has already rated the script, `score` replaces that rating."""
    score: float | None
    """The score. Null removes the rating."""
    late: bool = False
    """Must be true to add an examinee. Without it, an id that the dataset lacks is rejected."""


def apply_rating_changes(
    scripts: Scripts,
    changes: Mapping[int, RatingChange],
    rater_items: Mapping[str, tuple[int, Item]],
    faults: FaultCollector,
) -> Scripts:
    """`changes` are keyed by their index in the request, and `rater_items` by item id."""
    revised = {item_index: dict(scores) for item_index, scores in scripts.items()}
    changed_keys = set[tuple[str, str]]()
    for change_index, change in changes.items():
        if error := _find_error(change, scripts, rater_items, changed_keys):
            field, message = error
            value = truncate(str(getattr(change, field)))
            faults.add(Fault(message=message, field=f"ratings.{change_index}.{field}", value=value))
            continue
        changed_keys.add((change.item_id, change.rater_id))
        item_index, _ = rater_items[change.item_id]
        if change.score is not None:
            revised.setdefault(item_index, {})[change.rater_id] = change.score
            continue
        del revised[item_index][change.rater_id]
        if not revised[item_index]:
            del revised[item_index]
    return revised


def _find_error(
    change: RatingChange,
    scripts: Scripts,
    rater_items: Mapping[str, tuple[int, Item]],
    changed_keys: set[tuple[str, str]],
) -> tuple[str, str] | None:
    """Return the field that is at fault, and the message."""
    if change.item_id not in rater_items:
        item_list = truncate(", ".join(rater_items)) or "none"
        return "item_id", f"raters do not score this item; the items with raters are {item_list}"
    if (change.item_id, change.rater_id) in changed_keys:
        return "rater_id", "duplicate rating of this script by this rater; keep one"
    item_index, item = rater_items[change.item_id]
    if change.score is not None:
        message = find_score_error(item, change.score)
        return ("score", message) if message else None
    if change.rater_id not in scripts.get(item_index, {}):
        return "rater_id", "this rater has not rated this script, so there is no rating to remove"
    return None
