"""Workbook cells are read as a spreadsheet program displays them."""

import io
import struct
import tracemalloc

import pytest
import xlsxwriter
import xlwt

from examlens.core.errors import InputError, PayloadTooLargeError
from tests.support.exams import read_exam, run_analysis
from tests.support.file_formats import read_zip, to_xlsx, to_zip

SHEET = "xl/worksheets/sheet1.xml"
CLASS_A = [["id", "q1", "q2"], ["a", 1, 0], ["b", 0, 0]]
CLASS_B = [["Student", "q1", "q2"], ["c", 1, 1]]


def write_xlsx(sheets, merged=(), hidden=()):
    """A cell is a value, or a value and its number format. The first sheet has the merges."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        for number, (name, rows) in enumerate(sheets.items()):
            sheet = book.add_worksheet(name)
            for cell_range in () if number else merged:
                sheet.merge_range(*cell_range, "")
            for row, column, value, style in iter_cells(rows):
                sheet.write(row, column, value, book.add_format({"num_format": style}))
            if name in hidden:
                sheet.hide()
    return file.getvalue()


def write_xls(sheets, merged=(), hidden=()):
    file, book = io.BytesIO(), xlwt.Workbook()
    for number, (name, rows) in enumerate(sheets.items()):
        sheet = book.add_sheet(name, cell_overwrite_ok=True)
        for top, left, bottom, right in () if number else merged:
            sheet.merge(top, bottom, left, right)
        for row, column, value, style in iter_cells(rows):
            sheet.write(row, column, value, xlwt.easyxf(num_format_str=style))
        sheet.visibility = int(name in hidden)
    book.save(file)
    return file.getvalue()


def iter_cells(rows):
    for row, values in enumerate(rows):
        for column, value in enumerate(values):
            if value is not None:
                yield row, column, *(value if isinstance(value, tuple) else (value, "General"))


@pytest.fixture(params=[write_xlsx, write_xls])
def write(request):
    return request.param


def compute_scores_by_id(exam):
    total = run_analysis(exam, steps=["profiles"]).total["score"].tolist()
    return dict(zip(exam.responses.ids, total, strict=True))


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [("0000", "0012"), ('"S"000', "S012"), ("00\\-000", "00-012"), ("0.00", "12"), ("#,##0", "12")],
)
def test_an_id_keeps_the_zeros_of_its_format(write, number_format, expected):
    exam = read_exam(write({"A": [["id", "q1"], [(12, number_format), (1, "0.0")]]}))
    assert compute_scores_by_id(exam) == {expected: 1}
    assert exam.reading.responses.format == write.__name__.removeprefix("write_")


def test_dates_and_booleans(write):
    rows = [["id", "born", "resit", "q1"], ["a", (43831, "yyyy-mm-dd"), True, 1]]
    attributes = read_exam(write({"A": rows}), "item_id\nq1\n").responses.attributes
    assert (attributes["born"][0], attributes["resit"][0]) == ("2020-01-01 00:00:00", "true")


def test_a_merged_penalty_reaches_every_item(write):
    items = [
        ["item_id", "key", "points_wrong"],
        ["q1", "A", -0.25],
        *([f"q{n}", "B"] for n in "234"),
    ]
    exam = read_exam("id,q1,q2,q3,q4\na,B,A,A,A\n", write({"A": items}, [(1, 2, 4, 2)]))
    assert compute_scores_by_id(exam) == {"a": -1}


def test_a_merged_title_or_section_row_is_not_the_header(write):
    rows = [["Final"], ["id", "Algebra", None, "Reading"], [None, "q1", "q2", "q3", "q4"]]
    merged = [(0, 0, 0, 4), (1, 0, 2, 0), (1, 1, 1, 2), (1, 3, 1, 4), (3, 1, 3, 3)]
    exam = read_exam(write({"A": [*rows, ["a", 1, None, None, 0]]}, merged))
    assert (exam.reading.responses.header_row, exam.reading.id_column) == (3, "id")
    assert (list(exam.responses.item_ids), compute_scores_by_id(exam)) == (
        ["q1", "q2", "q3", "q4"],
        {"a": 3},
    )


@pytest.mark.parametrize("hidden", [(), ("B",)])
@pytest.mark.parametrize("first", ["A", "Responses"])
def test_a_second_class_is_not_dropped(write, first, hidden):
    file = write({first: CLASS_A, "B": CLASS_B}, hidden=hidden)
    with pytest.raises(InputError, match=r"several sheets.*'B'") as raised:
        read_exam(file)
    assert raised.value.faults[0].option == "sheet"
    exam = read_exam(file, sheet="B")
    assert compute_scores_by_id(exam) == {"c": 2}
    assert [entry.sheet for entry in exam.reading.responses.skipped] == [first]
    assert compute_scores_by_id(read_exam(write({first: CLASS_A + CLASS_B[1:]}))) == {
        "a": 1,
        "b": 0,
        "c": 2,
    }


def test_covers_and_hidden_lists_are_skipped_with_a_reason(write):
    pairs = [["Exam", "Final"], ["Room", "4"]]
    sheets = {"Cover": pairs, "A": CLASS_A, "Notes": [["Resit"]], "Lists": pairs, "Empty": []}
    skipped = read_exam(write(sheets, hidden=["Lists"])).reading.responses.skipped
    assert [(entry.sheet, entry.reason) for entry in skipped] == [
        ("Cover", "the worksheet 'A' was read instead"),
        ("Notes", "the worksheet holds no table"),
        ("Lists", "the worksheet is hidden"),
    ]


def test_a_hidden_table_is_read_only_if_named(write):
    file = write({"Cover": [["Final"]], "B": CLASS_B}, hidden=["B"])
    with pytest.raises(InputError, match=r"'B' \(hidden\)"):
        read_exam(file)
    assert compute_scores_by_id(read_exam(file, sheet="B")) == {"c": 2}


def test_a_far_cell_is_named_in_little_memory(write):
    file = write({"A": [*CLASS_A, *[[]] * 65_000, [None] * 255 + ["x"]]})
    tracemalloc.start()
    try:
        with pytest.raises(PayloadTooLargeError, match=r"IV65004.*stray cell"):
            read_exam(file)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()
    assert compute_scores_by_id(read_exam(write({"A": CLASS_A}))) == {"a": 1, "b": 0}


def build_workbook_with_cell(xml):
    """Return the workbook of `CLASS_A`, with `xml` replacing the cell B2."""
    members, old = read_zip(write_xlsx({"A": CLASS_A})), b'<c r="B2"'
    start = members[SHEET].index(old)
    end = members[SHEET].index(b"</c>", start) + 4
    return to_zip(members | {SHEET: members[SHEET][:start] + xml + members[SHEET][end:]})


@pytest.mark.parametrize("value", [b"", b"<v/>", b"<v>0</v>"])
def test_a_formula_without_a_saved_value(value):
    with pytest.raises(InputError, match="formula in B2 of sheet 'A' has no saved value"):
        read_exam(build_workbook_with_cell(b'<c r="B2"><f>2-1</f>' + value + b"</c>"))


@pytest.mark.parametrize(
    ("xml", "score"),
    [
        (b'<c r="B2"><f>2-1</f><v>1</v></c>', 1),
        (b'<c r="B2" t="str"><f>""</f><v></v></c>', 0),
        (b"<c>\n <v>1</v>\n</c>", 1),
        (b'<c r="B2" t="inlineStr"><is><r><t>1</t></r><rPh><t>x</t></rPh></is></c>', 1),
    ],
)
def test_cells_as_other_programs_save_them(xml, score):
    assert compute_scores_by_id(read_exam(build_workbook_with_cell(xml))) == {"a": score, "b": 0}


def test_an_error_in_an_xls_stays_text():
    file, book = io.BytesIO(), xlwt.Workbook()
    sheet = book.add_sheet("A")
    for row, column, value, _ in iter_cells([["id", "q1", "q2"], ["a", 1]]):
        sheet.write(row, column, value)
    sheet.row(1).set_cell_error(2, 0x2A)
    book.save(file)
    with pytest.raises(InputError, match="#N/A"):
        read_exam(file.getvalue())


def test_tags_with_a_namespace_prefix():
    members = read_zip(to_xlsx([["id", "q1"], ["a", "1"]]))
    body = members[SHEET].partition(b"?>")[2].replace(b"xmlns=", b"xmlns:x=")
    members[SHEET] = body.replace(b"<", b"<x:").replace(b"<x:/", b"</x:")
    assert compute_scores_by_id(read_exam(to_zip(members))) == {"a": 1}


def test_a_stray_cell_far_to_the_right():
    rows = [["id", "q1", *[""] * 16_381, "x"], *([f"s{n}", "1"] for n in range(100))]
    with pytest.raises(PayloadTooLargeError, match=r"XFD1.*stray cell"):
        read_exam(to_xlsx(rows))


def test_an_xls_with_a_cyclic_sector_chain():
    file = bytearray(write_xls({"A": CLASS_A}))
    added = len(file) // 512 - 1
    file += bytes(512)  # a table of short sectors, in which sector 0 points to itself
    directory, table = (
        512 + 512 * struct.unpack_from("<i", file, offset)[0] for offset in (48, 76)
    )
    struct.pack_into("<i", file, table + 4 * added, -2)
    struct.pack_into("<ii", file, 60, added, 1)
    struct.pack_into("<ii", file, directory + 116, 0, 4096)  # the short sectors' container
    struct.pack_into("<ii", file, directory + 128 + 116, 0, 100)  # the workbook, now short
    with pytest.raises(InputError, match="corrupt"):
        read_exam(bytes(file))
