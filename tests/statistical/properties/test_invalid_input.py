"""Ambiguous or invalid input is rejected, with its location and its cause."""

import gzip
import io

import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from examlens.core.errors import ExamlensError, InputError, PayloadTooLargeError
from examlens.core.limits import Limits
from tests.support.exams import read_exam, run_analysis
from tests.support.file_formats import FILE_FORMATS, to_xlsx

KEYS = "item_id,key\nq1,A\nq2,B\n"
BOOKLETS = "booklet,position,item_id\nx,1,q1\nx,2,q2\ny,1,q2\ny,2,q1\n"
LONG, STRING = {"layout": "long"}, {"layout": "string"}


@pytest.mark.parametrize(
    ("files", "options", "location", "cause"),
    [
        (["id,q1\na,1\nb,NA\n"], {}, ("responses", 3, "q1", "NA"), "undeclared"),
        (["id,q1\na,-1\n"], {}, ("responses", 2, "q1", "-1"), "undeclared"),
        (
            ["id,q1,q2\na,A,B\nb,A,D\n", KEYS],
            {},
            ("responses", 3, "q2", "D"),
            "not among the choices (A, B)",
        ),
        (["id,q1,q2\na,AB,B\n", KEYS], {}, ("responses", 2, "q1", "AB"), "undeclared"),
        (
            ["id,q1\na,8\nb,9\n", "item_id,key\nq1,8\n"],
            {},
            ("responses", 3, "q1", "9"),
            "undeclared",
        ),
        (
            ["id,q1,q2\na,A,1\nb,A,A\n", "item_id,key\nq1,A\nq2,\n"],
            {},
            ("responses", 3, "q2", "A"),
            "without a key",
        ),
        (
            ["id,q1,q2\na,1,0\n", "item_id,key\nq1,1\nq2,\n"],
            {},
            ("items", None, "key", None),
            "has no key",
        ),
        (
            ["who,q1\nann,1\nbob,0\ncy,0\nann,1\n"],
            {},
            ("responses", 5, "who", "ann"),
            "first at row 2",
        ),
        (["id,q1\na,1\n,0\n"], {}, ("responses", 3, "id", None), "id is empty"),
        (["id,q1,q2\na,1,0\nb,1\nc,0,0\n"], {}, ("responses", 3, "q2", None), "ragged"),
        (["id,q1,q2\na,1,0\nb,1,0,1\nc,0,0\n"], {}, ("responses", 3, None, None), "ragged"),
        (['id,q1,q2\n"a,b",1,0\n"c",1\nd,0,0\n'], {}, ("responses", 3, "q2", None), "ragged"),
        (['id,q1\na,1\n"b,0\nc,1\n'], {}, ("responses", 3, None, None), "quoted"),
        (["id,q1,,q3\na,1,0,1\nb,0,0,1\n"], {}, ("responses", 2, "3", "0"), "no name"),
        (["id,q1,q1\na,1,0\n"], {}, ("responses", 1, "q1", None), "duplicate"),
        (["0 1 1\n1 0 1\n"], {}, ("responses", 1, "1", None), "`header`"),
        (
            ["id,q1,q2\nKEY,A,B\na,A,A\n", KEYS],
            {},
            ("responses", 2, "id", "KEY"),
            "not an examinee",
        ),
        (["id,q1\na,1\nb,0\nTotal,1\n"], {}, ("responses", 4, "id", "Total"), "not an examinee"),
        (["s1,1,0\ns2,0,1\ns3,1,1\n"], {}, ("responses", 1, None, None), "`header`"),
        (["q1,q2\nNA,0\n1,1\n"], {}, ("responses", 2, "q1", "NA"), "undeclared"),
        (
            ["id,q1,q2,q3\na,A,B,*\n", KEYS + "q3,*\n"],
            {},
            ("items", None, "key", "*"),
            "`annulled`",
        ),
        (["id,q1,q2,q3\na,A,B,A\n", KEYS + "q3,A/B\n"], {}, ("items", None, "key", "A/B"), "A|C"),
        (['[{"id": "a"}]'], {}, (None, None, None, None), "an object such as"),
        ([b""], {}, ("responses", None, None, None), "empty"),
        (["\n \n,,\n"], {}, ("responses", None, None, None), "empty"),
        (["id,q1\n"], {}, ("responses", 1, None, None), "no rows"),
        (["id,q1\na,A\n", KEYS], {}, ("responses", 1, None, None), "'q2' has no column"),
        (["id,q1\na,1\n"], {"id_column": "nr"}, ("responses", 1, None, None), "'nr'"),
        (
            ["id,q1\na,A\n", "item_id,key\nq1,A\nq1,B\n"],
            {},
            ("items", 3, "item_id", "q1"),
            "duplicate",
        ),
        (["id,q1\na,A\n", "item_id,key\nq1,A|C=2\n"], {}, ("items", 2, "key", "A|C=2"), "credit"),
        (
            ["id,q1\na,A\n", "item_id,key,anulled\nq1,A,1\n"],
            {},
            ("items", 1, "anulled", None),
            "`annulled`",
        ),
        (
            ["id,q1,q2\na,A,B\n", KEYS],
            {"codes": {"blank": ["B"]}},
            ("items", None, "key", "B"),
            "something else",
        ),
        (
            ["id,item,mark\na,q1,1\nb,q1,0\na,q1,0\n"],
            LONG,
            ("responses", 4, "item", "q1"),
            "duplicate",
        ),
        (
            ["id,item,mark\na,q1,A\na,q7,A\n", KEYS],
            LONG,
            ("responses", 3, "item", "q7"),
            "no such item",
        ),
        (
            ["id,item,mark,sex\na,q1,1,f\na,q2,0,m\n"],
            LONG,
            ("responses", 2, "sex", None),
            "disagree",
        ),
        (
            ["id,item,mark,sex\na,1,1,f\na,2,0,f\nb,1,1,f\nb,2,0,m\nc,1,1,m\nc,2,0,m\n"],
            LONG,
            ("responses", 4, "sex", None),
            "disagree",
        ),
        (
            ["id,item,mark,room\na,q1,1,x\na,q2,0,y\nb,q1,1,x\nb,q2,0,y\n"],
            LONG | {"attribute_columns": ["room"]},
            ("responses", 2, "room", None),
            "disagree",
        ),
        (["id,answers\na,AB\nb,A\n", KEYS], STRING, ("responses", 3, "answers", "A"), "2 marks"),
        (
            ["id,booklet,answers\na,z,AB\n", KEYS, BOOKLETS],
            STRING,
            ("responses", 2, "booklet", "z"),
            "no such booklet",
        ),
        (
            ["id,booklet,q1,q2\na,y,A,B\n", KEYS, BOOKLETS],
            {},
            ("responses", 1, None, None),
            "`answers_by`",
        ),
        (
            ["x", KEYS, BOOKLETS + "y,2,q2\n"],
            {},
            ("booklets", 6, "position", "2"),
            "a unique whole number",
        ),
        (
            ["x", KEYS, BOOKLETS.replace("y,2", "y,3")],
            {},
            ("booklets", None, "position", None),
            "no position 2",
        ),
        (
            [to_xlsx(A=[["id", "q"], ["1", "1"]], B=[["id", "q"], ["2", "1"]])],
            {},
            ("responses", None, None, None),
            "several sheets",
        ),
        ([gzip.compress(b"id,q1\na,1\n")[:-6]], {}, ("responses", None, None, None), "truncated"),
        ([b"PK\x03\x04junk"], {}, ("responses", None, None, None), "xlsx"),
        ([b"PAR1\x15junkPAR1"], {}, ("responses", None, None, None), "Parquet"),
        ([b"id,q1\n\xe9,1\n"], {"encoding": "ascii"}, ("responses", None, None, None), "encoding"),
        ([f"id,q1\n{'x' * 201},1\n"], {}, ("responses", 2, "id", None), "longer than 200"),
        (
            ["name,id,q1,q2\nKEY,0,A,B\nAda,1,A,A\n", KEYS],
            {},
            ("responses", 2, "name", "KEY"),
            "is the key",
        ),
        (
            [
                "id,q1,q2\n" + "".join(f"s{n},A,B\n" for n in range(20)),
                'item_id,key\nq1,"A,B"\nq2,B\n',
            ],
            {},
            ("items", None, "key", "AB"),
            "'A|B' accepts any",
        ),
        (
            ["id,q1\na,A\n", "item_id,key,Weight\nq1,A,2\n"],
            {},
            ("items", 1, "Weight", None),
            "points_correct",
        ),
        (
            [
                "id,booklet,p1\na,x,A\n",
                "item_id,key\nq1,A\n",
                "booklet,position,item_id,key\nx,1,q1,b\ny,1,q1,B\n",
            ],
            {},
            ("booklets", 2, "key", "b"),
            "key is A elsewhere",
        ),
    ],
)
def test_a_fault_names_the_location_and_the_cause(files, options, location, cause):
    with pytest.raises(InputError) as raised:
        read_exam(*files, **options)
    fault = raised.value.faults[0]
    assert (fault.file, fault.row, fault.column, fault.value) == location
    assert cause in fault.message


@pytest.mark.parametrize(
    ("responses", "options", "answers_by"),
    [
        ("id,booklet,1,2,3\ns,x,A,B,C\n", {}, "item"),
        ("id,booklet,question,answer\ns,x,1,C\ns,x,2,A\ns,x,3,B\n", LONG, "position"),
        ("id,booklet,item,answer\ns,x,1,A\ns,x,2,B\ns,x,3,C\n", LONG, "item"),
    ],
)
def test_numbers_that_may_be_items_or_positions(responses, options, answers_by):
    items = "item_id,key\n1,A\n2,B\n3,C\n"
    files = responses, items, "booklet,position,item_id\nx,1,3\nx,2,1\nx,3,2\n"
    with pytest.raises(InputError) as raised:
        read_exam(*files, **options)
    assert raised.value.faults[0].option == "answers_by"
    assert run_analysis(read_exam(*files, **options, answers_by=answers_by)).total["score"] == [3]


def test_an_examinee_may_be_called_key():
    assert read_exam("name,id,q1,q2\nKey,0,A,A\nAda,1,A,B\n", KEYS).contents.examinee_count == 2


def test_the_first_faults_are_listed_together():
    with pytest.raises(InputError) as raised:
        read_exam("id,q1,q2\na,1,9\nb,1\na,0,0\nc,NA,9\n")
    actual = sorted(
        (fault.row, fault.value or "", fault.option or "") for fault in raised.value.faults
    )
    assert actual == [
        (2, "9", "codes"),
        (3, "", "skip_rows"),
        (4, "a", "id_column"),
        (5, "NA", "codes"),
    ]


def build_workbook(change):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_row(2, 1, ["id", "q1", "q2"])
        sheet.write_row(3, 1, ["a", 1, 0])
        change(sheet)
    return file.getvalue()


def test_a_spreadsheet_error_is_not_a_blank():
    with pytest.raises(InputError, match="row 4, column q2: undeclared code '#N/A'"):
        read_exam(build_workbook(lambda sheet: sheet.write_formula(3, 3, "=NA()", value="#N/A")))


def test_a_distant_stray_cell_does_not_exhaust_memory():
    with pytest.raises(PayloadTooLargeError, match="stray cell"):
        read_exam(build_workbook(lambda sheet: sheet.write(1_000_000, 16_000, "x")))


@pytest.mark.parametrize("layout", ["wide", "long"])
@pytest.mark.parametrize(
    ("limit", "dimension"),
    [("max_examinees", "examinees"), ("max_items", "items"), ("max_answers", "answers")],
)
def test_limits(layout, limit, dimension):
    rows = "id,a,b\n1,0,1\n2,1,1\n" if layout == "wide" else "id,item,mark\n1,a,0\n2,b,1\n"
    size = 4 if (dimension, layout) == ("answers", "wide") else 2
    assert (
        read_exam(rows, limits=Limits(**{limit: size}), layout=layout).contents.examinee_count == 2
    )
    with pytest.raises(InputError, match=f"more {dimension}.*limit of {size - 1}"):
        read_exam(rows, limits=Limits(**{limit: size - 1}), layout=layout)


@pytest.mark.parametrize(
    "compress", [lambda rows: gzip.compress(FILE_FORMATS["csv"](rows)), to_xlsx]
)
def test_the_byte_limit_applies_after_decompression(compress):
    file = compress([["id", "q1"], *[["same", "1"]] * 30_000])
    assert len(file) < 200_000 or compress is to_xlsx
    with pytest.raises(PayloadTooLargeError, match="unpacks"):
        read_exam(file, limits=Limits(max_upload_bytes=200_000))


def test_the_default_limits_allow_a_national_exam():
    assert Limits().max_examinees > 10_000_000
    assert Limits().max_items > 2000


@settings(max_examples=400)
@given(
    st.sampled_from(list(FILE_FORMATS)),
    st.sampled_from(["wide", "long", "string"]),
    st.integers(0, 2),
    st.data(),
)
def test_a_corrupt_file_is_read_or_rejected_and_never_crashes(file_format, layout, part, data):
    responses = {
        "wide": "id,booklet,p1,p2 a,x,A,B b,y,,A",
        "long": "id,booklet,position,mark a,x,1,A a,x,2,B b,y,1,A",
        "string": "id,booklet,answers a,x,AB b,y,.A",
    }[layout]
    files = [
        FILE_FORMATS[file_format]([line.split(",") for line in text.split()])
        for text in (responses, KEYS, BOOKLETS)
    ]
    start = data.draw(st.integers(0, len(files[part])))
    noise = data.draw(
        st.binary(max_size=3) | st.text(',;"\n\r\t .1Aq=|', max_size=4).map(str.encode)
    )
    files[part] = files[part][:start] + noise + files[part][start + data.draw(st.integers(0, 12)) :]
    try:
        exam = read_exam(*files, layout=layout)
    except ExamlensError as error:
        assert error.detail
    else:
        assert exam.responses.marks.shape == (len(exam.scheme.items), exam.contents.examinee_count)
