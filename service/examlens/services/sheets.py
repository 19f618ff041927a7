"""One examinee's answer sheet, in the form in which a revision corrects it."""

from examlens.core.documents import Document
from examlens.core.errors import NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.exams.marks import NO_CELL
from examlens.exams.revisions.sheets import get_booklet
from examlens.exams.shuffling import to_printed_mark
from examlens.storage.database import Database
from examlens.storage.repositories.corrections import load_sheets
from examlens.storage.repositories.datasets import load_dataset
from examlens.storage.repositories.revisions import load_scheme


class PrintedAnswer(Document):
    """One answer, as the examinee's booklet prints it."""

    item_id: str
    """The item's id."""
    position: int | None
    """The item's position in the examinee's booklet, from 1. It is null without booklets."""
    mark: str | None
    """The mark. It is empty for an empty cell, and null if the item was not presented."""


class StoredSheet(Document):
    """One examinee's marks, ratings and attributes in a dataset's latest revision."""

    examinee_id: str
    """The examinee's id."""
    revision: int
    """The number of the dataset's latest revision."""
    booklet: str | None
    """The examinee's booklet, if any."""
    attributes: dict[str, str | None]
    """The examinee's attributes."""
    answers: list[PrintedAnswer]
    """The items of the examinee's booklet in its order, excluding those that raters score."""
    ratings: dict[str, dict[str, float]]
    """The examinee's ratings, by item id and rater id."""


def load_sheet(
    database: Database, principal: Principal, dataset_id: str, examinee_id: str
) -> StoredSheet:
    exam = load_dataset(database, principal, dataset_id)
    if (sheet := load_sheets(exam, {examinee_id}).get(examinee_id)) is None:
        raise NotFoundError(f"The dataset has no examinee '{truncate(examinee_id)}'.")
    _, scheme = load_scheme(database, dataset_id, exam.revision)
    contents = exam.contents
    booklet = get_booklet(contents, sheet.attributes)
    booklet_indices = contents.booklets.items.get(booklet or "") if contents.booklets else None

    def format_mark(item_index: int) -> str | None:
        item, code = scheme.items[item_index], int(sheet.marks[item_index])
        if code == NO_CELL:
            return None
        mark = contents.own_marks.get(item_index, contents.marks)[code]
        order = item.booklet_choices.get(booklet or "")
        return to_printed_mark(mark, order, bool(item.booklet_keys))

    rater_indices = set(contents.rater_items)
    return StoredSheet(
        examinee_id=examinee_id,
        revision=exam.revision,
        booklet=booklet,
        attributes=dict(sheet.attributes),
        answers=[
            PrintedAnswer(
                item_id=scheme.items[item_index].item_id,
                position=position if booklet_indices else None,
                mark=format_mark(item_index),
            )
            for position, item_index in enumerate(booklet_indices or range(len(scheme.items)), 1)
            if item_index not in rater_indices
        ],
        ratings={
            scheme.items[item_index].item_id: dict(scores)
            for item_index, scores in sheet.scripts.items()
        },
    )
