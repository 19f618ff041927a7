"""Moodle's responses report, which has each attempt's grade but no marks.

A response is compared with the right answer beside it. The grades decide whether letter case and
the order of the parts matter, and they are then checked against the sums of the marks.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from examlens.ingest.formats.table import Table, normalize_name
from examlens.ingest.sources.export import (
    Answer,
    Export,
    Question,
    UnreadableExportError,
    build_title_ids,
    parse_cell_number,
    parse_leading_numbers,
)
from examlens.ingest.sources.platforms.moodle_header import Header, Slot

NO_VALUE = "-"
_FIELDS = ("response", "right", "is_correct")  # the derived columns of each slot
_MIN_CALCULATED_VARIANTS = 6
_MAX_DRAWN_QUESTIONS = 10_000
_MISMATCH_CAUSE = (
    "a responses report has no marks, so it cannot show unequal weights, partial credit, a "
    "tolerance or a second accepted answer, all of which the grades report includes"
)


def adapt_responses(table: Table, header: Header, export: Export) -> Export:
    slots, rows = header.slots, export.rows
    no_right_answers = UnreadableExportError(
        "it has no right answers; show them in the report, or export the grades"
    )
    if len(slots[0].columns) == 1:
        raise no_right_answers
    weight = parse_cell_number(header.max_grade) / len(slots)
    if weight <= 0:
        return export
    grades = parse_leading_numbers(rows[str(header.grade_column)])
    tolerance = 0.51 * 10.0**-export.total_decimals
    rows = rows.with_columns(_mark_slots(rows, slots, (grades + tolerance) / weight))
    # Two columns that never agree are the question's text and the response.
    if len(slots[0].columns) == 2 and not (
        any(rows[_get_column_name("is_correct", slot)].any() for slot in slots)
        or normalize_name(table.columns[slots[0].columns[1]]).startswith("right_answer")
    ):
        raise no_right_answers
    read = partial(_parse_response, weight)
    identities = _identify_questions(rows, slots, grades.is_not_null())
    questions = [
        Question(
            slot.item_id,
            slot.columns[-2:],
            read,
            exact_points=weight,
            cells=[pl.col(_get_column_name(field, slot)).cast(pl.String) for field in _FIELDS],
        )
        for slot in slots
        if slot.item_id not in identities
    ]
    drawn = [slot for slot in slots if slot.item_id in identities]
    rows = rows.with_columns(
        identities[slot.item_id].alias(_get_column_name("identity", slot)) for slot in drawn
    )
    pools = list(_group_by_question(rows, drawn))
    if len(pools) > _MAX_DRAWN_QUESTIONS:
        raise UnreadableExportError(
            f"it has more than {_MAX_DRAWN_QUESTIONS:,} distinct question texts; export it without "
            "them, or export the grades"
        )
    item_ids = build_title_ids(title for _, title, _ in pools)
    for item_id, (identity, _, question_slots) in zip(item_ids, pools, strict=True):
        cells = [_select_drawn_cell(field, identity, question_slots) for field in _FIELDS]
        columns = [column for slot in question_slots for column in slot.columns[-2:]]
        questions.append(Question(item_id, columns, read, exact_points=weight, cells=cells))
    in_slots = {column for slot in slots for column in slot.columns}
    return replace(
        export,
        rows=rows,
        questions=questions,
        max_rounding_error=0,
        mismatch_cause=_MISMATCH_CAUSE,
        question_like_columns=[
            column for column in export.question_like_columns if column not in in_slots
        ],
    )


def _get_column_name(field: str, slot: Slot) -> str:
    return f"{field} {slot.columns[0]}"


def _normalize_cells(rows: pl.DataFrame, column: int) -> pl.Series:
    cells = rows[str(column)].fill_null("").str.replace_all(r"\s+", " ").str.strip_chars()
    return cells.str.normalize("NFC").replace([NO_VALUE, f"'{NO_VALUE}"], "")


def _sort_parts(cells: pl.Series) -> pl.Series:
    """Sort the choices in each cell, which Moodle lists in display order."""
    return cells.str.replace_all(" ?; ?", ";").str.split(";").list.sort().list.join("; ")


def _mark_slots(rows: pl.DataFrame, slots: list[Slot], max_correct: pl.Series) -> list[pl.Series]:
    """Return the `_FIELDS` columns of each slot.

    `max_correct` is the number of correct answers that each attempt's grade allows.
    """
    pairs = [[_normalize_cells(rows, column) for column in slot.columns[-2:]] for slot in slots]
    exact_matches = [(response == right) & (response != "") for response, right in pairs]
    unexplained = max_correct - pl.DataFrame(exact_matches).sum_horizontal()
    columns = []
    for slot, (response, right), is_correct in zip(slots, pairs, exact_matches, strict=True):
        fields = [response, right, is_correct]
        for ignores_order, ignores_case in ((False, True), (True, False), (True, True)):
            if ignores_order and not right.str.contains(";").any():
                continue
            texts = [_sort_parts(text) if ignores_order else text for text in (response, right)]
            first, second = (text.str.to_lowercase() if ignores_case else text for text in texts)
            gained = (first == second) & (response != "") & ~fields[2]
            is_shuffled = texts[1].n_unique() < right.n_unique()
            if (gained.any() or is_shuffled) and (unexplained.filter(gained) >= 1).all():
                fields = [*texts, fields[2] | gained]
                unexplained -= gained.cast(pl.Int64)
        columns += [
            cells.alias(_get_column_name(field, slot))
            for field, cells in zip(_FIELDS, fields, strict=True)
        ]
    return columns


def _parse_response(maximum: float, response: str, right: str, is_correct: str) -> Answer | None:
    if not is_correct:
        return None  # the attempt drew another question
    if not response:
        return Answer(None, key=right or None, maximum=maximum)
    if not right:
        raise UnreadableExportError(
            "this question has no right answer to mark it by; export the grades"
        )
    return Answer(maximum * (is_correct == "true"), response, right, maximum)


def _identify_questions(
    rows: pl.DataFrame, slots: list[Slot], is_finished: pl.Series
) -> dict[str, pl.Series]:
    """Return the question that each attempt drew, by item id of each random slot."""
    if len(slots[0].columns) < len(_FIELDS):
        return {}  # the report lacks the questions' texts
    identities = {}
    for slot in slots:
        # A question's text lists its choices, which may be shuffled.
        parts = _normalize_cells(rows, slot.columns[0]).str.replace_all("[:{}]", ";")
        texts = _sort_parts(parts).set(~is_finished, None)
        if texts.drop_nulls().n_unique() > 1:
            identities[slot.item_id] = texts
    if not identities:
        return {}
    distinct = {name: texts.drop_nulls().unique() for name, texts in identities.items()}
    all_texts = pl.concat(distinct.values())
    shared = all_texts.filter(all_texts.is_duplicated())
    for name, texts in distinct.items():
        is_calculated = (
            len(texts) >= _MIN_CALCULATED_VARIANTS
            and texts.str.replace_all(r"-?[0-9][0-9.,]*", "0").n_unique() == 1
            and not texts.is_in(shared.implode()).any()
        )
        if is_calculated:  # one question, with other numbers for each attempt
            del identities[name]
    if not identities:
        return {}
    # Two questions of one attempt may have the same text, so the occurrences are numbered.
    cells = pl.DataFrame(identities).with_row_index("attempt").unpivot(index="attempt")
    occurrence = pl.int_range(pl.len()).over("attempt", "value").cast(pl.String)
    numbered = cells.select(occurrence + " " + pl.col("value")).to_series()
    return {
        name: numbered.slice(index * rows.height, rows.height)
        for index, name in enumerate(identities)
    }


def _group_by_question(
    rows: pl.DataFrame, slots: list[Slot]
) -> Iterator[tuple[str, str, list[Slot]]]:
    """Yield each drawn question's identity, its title, and the slots in which it occurs."""
    titles: dict[str, str] = {}
    occurrences: dict[str, list[Slot]] = {}
    for slot in slots:
        name = _get_column_name("identity", slot)
        drawn = rows.select(name, str(slot.columns[0])).drop_nulls(name)
        for identity, text in drawn.unique(name, keep="first", maintain_order=True).iter_rows():
            title = re.split(r"\n\s*:", text or "")[0].strip()
            titles.setdefault(identity, title or slot.item_id)
            occurrences.setdefault(identity, []).append(slot)
    for identity in sorted(titles):
        yield identity, titles[identity], occurrences[identity]


def _select_drawn_cell(field: str, identity: str, slots: list[Slot]) -> pl.Expr:
    """Select `field` from the slot that drew the question, or null."""
    return pl.coalesce(
        pl.when(pl.col(_get_column_name("identity", slot)) == identity).then(
            pl.col(_get_column_name(field, slot)).cast(pl.String)
        )
        for slot in slots
    )
