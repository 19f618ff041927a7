"""Reads the ratings of a live-scoring request, as an upload would read them."""

from collections.abc import Sequence

from examlens.core.errors import Fault, FaultCollector, truncate
from examlens.exams.ratings import (
    Rating,
    RatingRow,
    RatingTable,
    find_score_error,
    format_mean_rating,
)
from examlens.exams.scheme import Scheme
from examlens.exams.uploads.answer_sheets import AnswerSheet


def read_ratings(
    scheme: Scheme, sheets: Sequence[AnswerSheet], ratings: Sequence[Rating]
) -> tuple[list[AnswerSheet], RatingTable]:
    """Return `sheets` with each script's mean rating among the answers, and the ratings' table."""
    examinee_indices = {sheet.examinee_id: index for index, sheet in enumerate(sheets)}
    item_indices = {item.item_id: index for index, item in enumerate(scheme.items)}
    answered_ids = [set(map(str.strip, sheet.answers)) for sheet in sheets] if ratings else []
    rows, faults = dict[tuple[str, str, str], RatingRow](), FaultCollector()
    for index, rating in enumerate(ratings):
        key = rating.examinee_id, rating.item_id, rating.rater_id
        examinee, item = examinee_indices.get(rating.examinee_id), item_indices.get(rating.item_id)
        if examinee is None:
            field, message = "examinee_id", "`examinees` has no such examinee"
        elif item is None:
            field, message = "item_id", "the calibration has no such item"
        elif rating.item_id in answered_ids[examinee]:
            field, message = "item_id", "the examinee's `answers` has this item too; keep one"
        elif key in rows:
            field, message = "rater_id", "duplicate rating of this script by this rater; keep one"
        elif error := find_score_error(scheme.items[item], rating.score):
            field, message = "score", error
        else:
            rows[key] = RatingRow(examinee, item, rating.rater_id, rating.score)
            continue
        value = truncate(str(getattr(rating, field)))
        faults.add(Fault(message=message, field=f"ratings.{index}.{field}", value=value))
    faults.raise_if_any()
    table, merged_sheets = RatingTable.from_rows(rows.values()), list(sheets)
    scores = table.ratings
    means = scores.average_by_script(scores.values).tolist()
    for examinee, item, mean in zip(
        scores.script_examinees.tolist(), scores.script_items.tolist(), means, strict=True
    ):
        sheet = merged_sheets[examinee]
        answers = sheet.answers | {scheme.items[item].item_id: format_mean_rating(mean)}
        merged_sheets[examinee] = sheet.model_copy(update={"answers": answers})
    return merged_sheets, table
