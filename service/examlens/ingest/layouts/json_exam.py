"""An exam sent as one JSON document."""

from collections.abc import Sequence
from itertools import chain

import polars as pl

from examlens.core.errors import Fault, FaultCollector, InputError, truncate
from examlens.core.json_parsing import parse_json, validate_document
from examlens.core.limits import MAX_ATTRIBUTES, Limits
from examlens.exams.scheme import find_duplicates
from examlens.exams.uploads.answer_sheets import AnswerSheet, ExamDocument, encode_answers
from examlens.ingest.item_files.items_file import ItemIndex
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.ingest.parsed.raw_responses import RawResponses, check_size


def parse_exam(text: bytes) -> ExamDocument:
    data = parse_json(text)
    if not isinstance(data, dict):
        shape = '{"examinees": [{"examinee_id": "007", "answers": {"q1": "A"}}]}'
        raise InputError(Fault(message=f"an exam in JSON is an object such as {shape}"))
    if isinstance(sheets := data.get("examinees"), list):
        # Validate one sheet at a time, so that other threads can run in between.
        for index, sheet in enumerate(sheets):
            sheets[index] = validate_document(AnswerSheet, sheet, field_prefix=f"examinees.{index}")
    return validate_document(ExamDocument, data)


def read_sheets(
    document: ExamDocument, limits: Limits, mark_dictionary: MarkDictionary
) -> RawResponses:
    sheets, faults = document.examinees, mark_dictionary.faults
    item_ids = [item.item_id for item in document.items] or _collect_item_ids(sheets)
    check_size(len(sheets), len(item_ids), sum(len(sheet.answers) for sheet in sheets), limits)
    for item_id in find_duplicates(item_ids):
        message = f"duplicate item id '{item_id}'; make each id unique"
        faults.add(Fault(message=message, field="items", value=item_id))
    faults.raise_if_any()

    item_indices = {item_id: index for index, item_id in enumerate(item_ids)}
    item_coded_indices = set(mark_dictionary.is_item_coded.nonzero()[0].tolist())
    answers = encode_answers(
        sheets,
        item_indices,
        mark_dictionary.get_code,
        encoder=mark_dictionary.encoder,
        item_coded_indices=item_coded_indices,
        faults=faults,
    )
    marks = answers.to_matrix((len(item_ids), len(sheets)))
    ids = pl.Series([sheet.examinee_id for sheet in sheets])
    rows = pl.int_range(len(sheets), eager=True)
    return RawResponses(item_ids, marks, ids, rows, _collect_attributes(sheets, faults))


def _collect_item_ids(sheets: Sequence[AnswerSheet]) -> list[str]:
    raw_ids = dict.fromkeys(chain.from_iterable(sheet.answers for sheet in sheets))
    item_ids = list(dict.fromkeys(item_id.strip() for item_id in raw_ids))
    if not item_ids:
        raise InputError(Fault(message="the exam is empty: it has no items", field="items"))
    spellings: dict[str, str] = {}
    for item_id in item_ids:
        if (other := spellings.setdefault(ItemIndex.normalize_id(item_id), item_id)) != item_id:
            message = (
                f"the item '{truncate(other)}' is also written '{truncate(item_id)}'; write it in "
                "one way, or if they are two items, list them all in `items`"
            )
            raise InputError(Fault(message=message, field="examinees", value=truncate(item_id)))
    return item_ids


def _collect_attributes(
    sheets: Sequence[AnswerSheet], faults: FaultCollector
) -> dict[str, pl.Series]:
    names = dict.fromkeys(name for sheet in sheets for name in sheet.attributes)
    if len(names) > MAX_ATTRIBUTES:
        message = f"there are more attributes than the limit of {MAX_ATTRIBUTES}"
        raise faults.build_error(Fault(message=message, field="examinees"))
    return {
        name: pl.Series(
            [(sheet.attributes.get(name) or "").strip() or None for sheet in sheets],
            dtype=pl.String,
        )
        for name in names
    }
