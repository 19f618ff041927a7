"""Detects ids altered by a spreadsheet, a typing error or a wrong encoding."""

from collections.abc import Iterator

import polars as pl

from examlens.core.errors import Fault, truncate
from examlens.exams.uploads.options import Options, Reading
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.ingest.parsed.raw_responses import RawResponses
from examlens.ingest.suggestions import suggest_values

_SCIENTIFIC = r"^[0-9]([.,][0-9]+)?[Ee]\+[0-9]+$"
_SPREADSHEET_DIGITS = 15  # a spreadsheet replaces all further digits of a number with 0
_MIN_TRUNCATED_IDS = 5


def build_encoding_fault(location: Fault) -> Fault:
    message = (
        f"the file is not Unicode, and its encoding cannot be detected. As Windows-1252 this cell "
        f"reads '{location.value}'. If that is correct, set `encoding` to cp1252; otherwise set it "
        "to the actual encoding, such as cp1250 or cp1251, or save the file as UTF-8"
    )
    options = suggest_values("encoding", ("cp1252", "cp1250", "cp1251"))
    return location.model_copy(
        update={"message": message, "option": "encoding", "options": options}
    )


def check_assumed_encoding(
    responses: RawResponses, mark_dictionary: MarkDictionary, reading: Reading
) -> Iterator[Fault]:
    """Yield a fault for each id or mark whose value depends on an assumed encoding."""
    if not reading.responses.encoding_assumed:
        return
    for examinee_index in responses.ids.str.contains(r"[^\x00-\x7f]").arg_true().head(1):
        yield build_encoding_fault(_build_id_fault(responses, reading, examinee_index, ""))
    yield from (
        build_encoding_fault(location)
        for mark, location in mark_dictionary.first_seen.items()
        if not mark.isascii()
    )
    if mark_dictionary.first_non_ascii:
        yield build_encoding_fault(mark_dictionary.first_non_ascii)
    if reading.items:  # item ids come from the items file, not from the header
        return
    for item_id in responses.item_ids:
        if not item_id.isascii():
            yield build_encoding_fault(
                Fault(
                    message="",
                    file="responses",
                    row=reading.responses.header_row,
                    value=truncate(item_id),
                )
            )


def check_altered_ids(
    responses: RawResponses, options: Options, reading: Reading
) -> Iterator[Fault]:
    ids = responses.ids
    export_hint = "export the file again with the ids as text"
    confirm_hint = "if the ids are correct, name their column in `id_column`"
    for examinee_index in ids.str.contains(_SCIENTIFIC).arg_true().head(1):
        yield _build_id_fault(
            responses, reading, examinee_index, f"a spreadsheet has rounded this id; {export_hint}"
        )
    if options.id_column or not reading.id_column:
        return
    confirmation = {"options": [{"id_column": reading.id_column}]}
    long_ids = ids.filter(ids.str.len_bytes() > _SPREADSHEET_DIGITS)
    if (
        len(long_ids) >= _MIN_TRUNCATED_IDS
        and long_ids.str.contains(f"^[1-9][0-9]{{{_SPREADSHEET_DIGITS - 1}}}0+$").all()
    ):
        message = (
            f"a spreadsheet seems to have cut these ids to 15 digits; {export_hint}, or "
            f"{confirm_hint}"
        )
        yield _build_id_fault(
            responses, reading, ids.index_of(long_ids[0]) or 0, message
        ).model_copy(update=confirmation)
    if reading.layout == "long":
        # In the long layout, two spellings of an id would silently split one examinee in two.
        normalized_ids: pl.Series = ids.str.to_lowercase().str.strip_chars_start("0")
        for examinee_index in (~normalized_ids.is_first_distinct()).arg_true().head(1):
            other_spelling = truncate(
                ids[normalized_ids.index_of(normalized_ids[examinee_index]) or 0] or ""
            )
            message = (
                f"this id is also written '{other_spelling}'; write each id in one way, or "
                f"{confirm_hint}"
            )
            yield _build_id_fault(responses, reading, examinee_index, message).model_copy(
                update=confirmation
            )


def _build_id_fault(
    responses: RawResponses, reading: Reading, examinee_index: int, message: str
) -> Fault:
    row, value = responses.rows[examinee_index], truncate(responses.ids[examinee_index] or "")
    return Fault(message=message, file="responses", row=row, column=reading.id_column, value=value)
