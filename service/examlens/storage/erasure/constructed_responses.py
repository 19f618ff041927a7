"""Removes the text of constructed responses that only an erased examinee gave.

The text can contain anything, including the examinee's name. A sheet holds only its code, so
clearing the sheet leaves the text in the item's list of marks and in jobs' item reports.
"""

import json
from collections.abc import Collection

from sqlalchemy import Connection, select

from examlens.exams.exam import Contents
from examlens.exams.marks import FIXED_MARKS
from examlens.exams.scheme import Scheme
from examlens.psychometrics.data.arrays import Integers
from examlens.storage.contents import rewrite_contents
from examlens.storage.erasure.redaction import ERASED
from examlens.storage.tables import item_reports, jobs, revisions

AnswersByItem = dict[int, set[str]]  # by item index


def erase_constructed_responses(
    connection: Connection, dataset_id: str, sheets: Collection[Integers]
) -> None:
    """`sheets` are the examinee's marks in each revision, already subtracted from the counts."""
    is_of_dataset = revisions.c.dataset_id == dataset_id
    first_scheme = select(revisions.c.scheme).where(is_of_dataset, revisions.c.number == 1)
    scheme = Scheme.model_validate_json(connection.execute(first_scheme).scalar_one())
    if not any(item.is_constructed_response for item in scheme.items):
        return

    erased_by_revision: dict[int, AnswersByItem] = {}

    def replace_answers(number: int, contents: Contents) -> Contents:
        contents, erased_by_revision[number] = _replace_unused_answers(contents, scheme, sheets)
        return contents

    rewrite_contents(connection, dataset_id, replace_answers)
    erased_answers = AnswersByItem()
    query = select(revisions.c.number).where(is_of_dataset).order_by(revisions.c.number)
    for number in connection.scalars(query).all():
        # A revision that changes no sheet has the previous revision's contents.
        erased_answers = erased_by_revision.get(number, erased_answers)
        _erase_from_item_reports(connection, dataset_id, number, erased_answers)


def _replace_unused_answers(
    contents: Contents, scheme: Scheme, sheets: Collection[Integers]
) -> tuple[Contents, AnswersByItem]:
    """Replace each answer whose count is now 0 with a placeholder, so that no code changes."""
    item_marks = {item_index: list(marks) for item_index, marks in contents.own_marks.items()}
    erased_answers = AnswersByItem()
    reserved = {*FIXED_MARKS, *scheme.rules.codes.not_presented}
    for item_index, marks in item_marks.items():
        if not scheme.items[item_index].is_constructed_response:
            continue
        for code in {int(sheet[item_index]) for sheet in sheets}:
            # The code of an answer from a later revision is out of this list's range.
            if (
                code < len(marks)
                and not contents.tally[item_index][code]
                and marks[code] not in reserved
            ):
                erased_answers.setdefault(item_index, set()).add(marks[code])
                # Answers are case-folded, so none can collide with the placeholder.
                marks[code] = f"ERASED {code}"
    return contents.model_copy(update={"own_marks": item_marks}), erased_answers


def _erase_from_item_reports(
    connection: Connection, dataset_id: str, revision: int, erased_answers: AnswersByItem
) -> None:
    """Redact `erased_answers`. A choice that earns credit is in the key, so it is not personal."""
    job_ids = select(jobs.c.id).where(jobs.c.dataset_id == dataset_id, jobs.c.revision == revision)
    query = select(item_reports.c.job_id, item_reports.c.place, item_reports.c.report).where(
        item_reports.c.job_id.in_(job_ids), item_reports.c.place.in_(erased_answers)
    )
    for job_id, item_index, document in connection.execute(query).all():
        report = json.loads(document)
        statistics = report["statistics"] or {}
        for category in statistics.get("categories", ()):
            category["marks"] = _redact_label(category["marks"], erased_answers[item_index])
        for choice in statistics.get("choices", ()):
            if choice["mark"] in erased_answers[item_index] and not choice["credit"]:
                choice["mark"] = ERASED
        is_report = item_reports.c.job_id == job_id, item_reports.c.place == item_index
        connection.execute(
            item_reports.update().where(*is_report).values(report=json.dumps(report))
        )


def _redact_label(label: str, answers: Collection[str]) -> str:
    """Replace `answers` in a comma-separated `label`. An answer may itself contain a comma."""
    padded_label = f", {label}, "
    for answer in sorted(answers, key=len, reverse=True):
        padded_label = padded_label.replace(f", {answer}, ", f", {ERASED}, ")
    return padded_label[2:-2]
