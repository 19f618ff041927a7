"""Adds the rated items to an exam, after its other items. Each script's mark is its mean rating."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import polars as pl

from examlens.core.errors import Fault, truncate
from examlens.core.limits import MAX_SECTIONS, Limits
from examlens.exams.absence import Absence, sort_for_coding
from examlens.exams.coding import MarkEncoder
from examlens.exams.exam import Contents
from examlens.exams.marks import EMPTY
from examlens.exams.ratings import RATING_COLUMNS, RatingTable, format_mean_rating
from examlens.exams.scheme import Item, Rules, Scheme
from examlens.exams.uploads.options import Options, Reading
from examlens.ingest.formats.table import ROW, normalize_name
from examlens.ingest.item_files.items_file import ItemIndex
from examlens.ingest.parsed.id_checks import check_altered_ids
from examlens.ingest.parsed.raw_responses import RawResponses, check_size
from examlens.ingest.ratings.rated_items import ITEM_INDEX, VALUE, RatedItems
from examlens.ingest.ratings.ratings_file import (
    EXAMINEE,
    ITEM,
    RATER,
    RatingsFile,
    find_respellings,
)
from examlens.ingest.validation.data_hash import compute_data_hash
from examlens.ingest.validation.loaded_exam import LoadedExam
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix
from examlens.psychometrics.raters.ratings import NO_RATER, Ratings


def create_empty_exam(file: RatingsFile, options: Options) -> LoadedExam:
    """Return an exam without items for the examinees of an upload with only a ratings file."""
    names = [name for name in file.column_indices if name not in RATING_COLUMNS]
    grouped = file.rows.group_by(EXAMINEE, maintain_order=True)
    examinees = grouped.agg(
        pl.col(ROW).first(), *(pl.col(name).drop_nulls().first() for name in names)
    )
    for name in names:
        differs = pl.col(name) != pl.col(name).drop_nulls().first().over(EXAMINEE)
        message = "this examinee's rows disagree in this column; make them agree"
        file.reject_rows(file.rows.filter(differs), name, message)
    responses = RawResponses(
        item_ids=[],
        cells=DenseCodeMatrix(np.zeros((0, examinees.height), dtype=np.uint8)),
        ids=examinees[EXAMINEE],
        rows=examinees[ROW],
        attributes={name: examinees[name] for name in names},
    )
    id_column = file.table.columns[file.column_indices[EXAMINEE]]
    reading = Reading(responses=file.table.describe_reading(), layout="long", id_column=id_column)
    for fault in check_altered_ids(responses, options, reading):
        file.table.part.faults.add(fault.model_copy(update={"file": file.table.part.name}))
    contents = Contents(
        examinee_count=examinees.height,
        absent_count=examinees.height,
        marks=sort_for_coding(options.codes.not_presented, options.codes),
        tally=[],
        attributes=names,
        booklets=None,
        data_hash="",
    )
    rules = Rules(**{name: getattr(options, name) for name in Rules.model_fields})
    scheme = Scheme.model_construct(items=[], rules=rules)
    return LoadedExam(options.name, scheme, contents, reading, responses, np.zeros(0, np.intp))


def add_ratings(
    exam: LoadedExam, file: RatingsFile, rated: RatedItems, limits: Limits
) -> LoadedExam:
    """An examinee whom only the ratings name is appended, and was presented no other item."""
    faults, first_item = file.table.part.faults, len(exam.scheme.items)
    items = [*exam.scheme.items, *_assign_sections(exam, file, rated.items)]
    _check_distinct_items(exam, file, rated)
    responses = _append_examinees(exam.responses, file)
    shape = len(items), len(responses.ids)
    check_size(shape[1], shape[0], exam.responses.cells.nonzero_count + rated.rows.height, limits)
    faults.raise_if_any()
    table = _build_table(rated, responses.ids, first_item)
    scheme = Scheme(items=items, rules=exam.scheme.rules)
    # No rated item uses the shared marks, so the encoder never calls that function.
    encoder = MarkEncoder(items, scheme.rules.codes, lambda spelling, locate: EMPTY, faults)
    encoder.resume(exam.contents.own_marks)
    codes = _encode_scripts(table.ratings, encoder)
    item_marks = encoder.get_item_marks()
    width = max(map(len, [exam.contents.marks, *item_marks.values()]))
    cells = _append_cells(exam.responses.cells, table.ratings, codes, shape, width)
    absent = Absence(exam.contents.marks, scheme.rules.codes).find_absent(cells)
    cells = cells.clear_block(range(len(items)), absent)
    responses = replace(responses, item_ids=[item.item_id for item in items], cells=cells)
    update = {
        "examinee_count": shape[1],
        "absent_count": len(absent),
        "own_marks": item_marks,
        "tally": [
            counts[: len(item_marks.get(index, exam.contents.marks))].tolist()
            for index, counts in enumerate(cells.count_codes(width))
        ],
        "rater_items": list(range(first_item, len(items))),
        "data_hash": _hash_ratings(
            compute_data_hash(responses, exam.contents.marks, item_marks), table
        ),
    }
    return replace(
        exam,
        scheme=scheme,
        contents=exam.contents.model_copy(update=update),
        reading=exam.reading.model_copy(update={"ratings": file.table.describe_reading()}),
        responses=responses,
        id_order=responses.ids.arg_sort().to_numpy(),
        ratings=table,
    )


def _assign_sections(exam: LoadedExam, file: RatingsFile, items: list[Item]) -> list[Item]:
    """Assign items without a declared section to the exam's only section."""
    sections = {normalize_name(name): name for name in exam.scheme.get_section_indices()}
    is_named = any(item.section != Item.model_fields["section"].default for item in items)
    if len(sections) == 1 and not is_named:
        return [item.model_copy(update={"section": exam.scheme.items[0].section}) for item in items]
    if sections and not is_named and normalize_name(items[0].section) not in sections:
        raise file.table.part.build_error(
            f"the exam has several sections; list item '{items[0].item_id}' in the items file, "
            "with its `section`"
        )
    names = [sections.setdefault(normalize_name(item.section), item.section) for item in items]
    if len(sections) > MAX_SECTIONS:
        raise file.table.part.build_error(
            f"there are more sections than the limit of {MAX_SECTIONS}"
        )
    return [
        item.model_copy(update={"section": name}) for item, name in zip(items, names, strict=True)
    ]


def _check_distinct_items(exam: LoadedExam, file: RatingsFile, rated: RatedItems) -> None:
    names = [*exam.responses.item_ids, *exam.responses.attributes] if exam.scheme.items else []
    index = ItemIndex(names)
    for item_index, item in enumerate(rated.items):
        if (match := index.get(item.item_id)) is not None:
            message = (
                "the responses have this item too, but its mark must come from the ratings alone; "
                "remove it from one of the two files"
            )
            first_row = rated.rows.filter(pl.col(ITEM_INDEX) == item_index).head(1)
            is_column = exam.reading.layout == "wide"
            patches = [{"ignore_columns": [names[match]]}] if is_column else []
            file.reject_rows(first_row, ITEM, message, patches)


def _append_examinees(responses: RawResponses, file: RatingsFile) -> RawResponses:
    rated = file.rows.select(ROW, EXAMINEE).unique(EXAMINEE, keep="first", maintain_order=True)
    added = rated.join(responses.ids.to_frame(EXAMINEE), EXAMINEE, "anti", maintain_order="left")
    if added.is_empty():
        return responses
    ids = pl.concat([responses.ids, added[EXAMINEE].alias(responses.ids.name)])
    for examinee_id, other in find_respellings(ids):
        message = f"this id is also written '{truncate(other)}'; write each id in one way"
        file.reject_rows(added.filter(pl.col(EXAMINEE) == examinee_id), EXAMINEE, message)
    if added.height == rated.height:
        message = (
            "no examinee id of the ratings is in the responses, whose first id is "
            f"'{truncate(responses.ids[0])}'; use the same ids in both files"
        )
        file.reject_rows(added.head(1), EXAMINEE, message)
    return replace(
        responses,
        ids=ids,
        rows=responses.rows.extend_constant(None, added.height),
        attributes={
            name: values.extend_constant(None, added.height)
            for name, values in responses.attributes.items()
        },
    )


def _build_table(rated: RatedItems, examinee_ids: pl.Series, first_item: int) -> RatingTable:
    def find_indices(column: str, names: pl.Series) -> Integers:
        lookup = names.to_frame(column).with_row_index()
        joined = rated.rows.select(column).join(lookup, column, "left", maintain_order="left")
        return joined["index"].cast(pl.Int32).fill_null(NO_RATER).to_numpy()

    rater_ids = rated.rows[RATER].drop_nulls().unique().sort()
    ratings = Ratings.from_entries(
        find_indices(EXAMINEE, examinee_ids),
        rated.rows[ITEM_INDEX].to_numpy().astype(np.int32) + first_item,
        find_indices(RATER, rater_ids),
        rated.rows[VALUE].fill_null(np.nan).to_numpy(),
        len(rater_ids),
    )
    return RatingTable(ratings, rater_ids.to_list())


def _encode_scripts(ratings: Ratings, encoder: MarkEncoder) -> Integers:
    """Return the code of each script's mark. Each item's marks are added in ascending order."""
    means, mean_indices = np.unique(ratings.average_by_script(ratings.values), return_inverse=True)
    keys = ratings.script_items.astype(np.int64) * len(means) + mean_indices
    distinct_keys, key_indices = np.unique(keys, return_inverse=True)
    location = Fault(message="", file="ratings")
    codes = [
        encoder.encode(item, None, format_mean_rating(float(means[mean_index])), lambda: location)
        for item, mean_index in (divmod(key, len(means)) for key in distinct_keys.tolist())
    ]
    return np.array(codes)[key_indices]


def _append_cells(
    cells: CodeMatrix, ratings: Ratings, codes: Integers, shape: tuple[int, int], width: int
) -> CodeMatrix:
    dtype = np.uint8 if width <= 256 else np.uint16
    if isinstance(cells, DenseCodeMatrix) and cells.shape[0]:
        dense = np.zeros(shape, dtype=dtype)
        dense[: cells.shape[0], : cells.shape[1]] = cells.codes
        dense[ratings.script_items, ratings.script_examinees] = codes
        return DenseCodeMatrix(dense)
    entries = cells.to_sparse().tocoo()
    return CodeMatrix.from_entries(
        shape,
        np.concatenate([entries.row, ratings.script_items]),
        np.concatenate([entries.col, ratings.script_examinees]),
        np.concatenate([entries.data, codes]).astype(dtype),
    )


def _hash_ratings(data_hash: str, table: RatingTable) -> str:
    digest, ratings = (
        hashlib.sha256(json.dumps([data_hash, table.rater_ids]).encode()),
        table.ratings,
    )
    for indices in (ratings.examinees, ratings.items, ratings.raters):
        digest.update(np.ascontiguousarray(indices, dtype="<i4").data)
    digest.update(np.nan_to_num(ratings.values).astype("<f8").data)
    return f"sha256:{digest.hexdigest()}"
