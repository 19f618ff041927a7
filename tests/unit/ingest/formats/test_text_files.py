"""Encodings, separators and quotes in delimited text."""

import encodings
import pkgutil

import pytest
from pydantic import ValidationError

from examlens.core.errors import InputError
from examlens.exams.uploads.options import Options
from examlens.ingest.formats import delimited
from tests.support.exams import read_exam
from tests.support.file_formats import to_text

ITEMS = "item_id\nq1\n"


def get_ids(exam):
    return exam.responses.ids.to_list()


@pytest.mark.parametrize("boundary", [4096, 1 << 16, 1 << 20])
def test_utf_8_whose_first_accent_straddles_a_block(boundary):
    start = "id,q1\n" + "".join(f"{n:061},1\n" for n in range(boundary // 64 - 1))
    name = "x" * (boundary - 1 - len(start)) + "é"
    exam = read_exam(f"{start}{name},0\n")
    assert (get_ids(exam)[-1], exam.reading.responses.encoding_assumed) == (name, False)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
)
@pytest.mark.parametrize("named", [None, "cp1251"])
def test_unicode_is_detected_whatever_is_named(encoding, named):
    exam = read_exam("id,q1\nИван,1\nZoë,0\n".encode(encoding), encoding=named)
    assert (get_ids(exam), exam.reading.responses.encoding_assumed) == (["Иван", "Zoë"], False)


def test_windows_1252_is_assumed():
    exam = read_exam(b"id,town,q1\na,\x80\xe9,1\n", attribute_columns=["town"])
    assert next(exam.iter_attribute("town")) == ["€é"]
    assert exam.reading.responses.encoding_assumed


def test_a_byte_outside_windows_1252_requires_encoding():
    file = "id,town,q1\na,Šťáhlavy,1\n".encode("cp1250")
    with pytest.raises(InputError, match="not windows-1252") as raised:
        read_exam(file, attribute_columns=["town"])
    assert raised.value.faults[0].option == "encoding"
    exam = read_exam(file, attribute_columns=["town"], encoding="cp1250")
    assert next(exam.iter_attribute("town")) == ["Šťáhlavy"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_the_last_row_can_decide_the_encoding(encoding):
    file = "id,q1\n" + "".join(f"{n:061},1\n" for n in range(5000)) + "Иван,0\n"
    assert get_ids(read_exam(file.encode(encoding), encoding="cp1251"))[-1] == "Иван"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["Ada\0", "Ada\0\0", "Zoë\0", "\0Zoë", "Ada" + "\0" * 5])
def test_a_stray_nul_is_named(name, encoding):
    file = f"id,name,q1,q2\n101,{name},1,0\n108,Bo,0,0\n115,Cy,1,1\n"
    with pytest.raises(InputError, match="NUL"):
        read_exam(file.encode(encoding))


@pytest.mark.parametrize(
    ("file", "separator"),
    [
        ("id;q1\na;1,0\nb;0,0\n", ";"),
        ("Algebra, spring\nRoom 4, east\nid;q1\na;1,0\nb;0,0\n", ";"),
        ("id;name, given;q1\na;Ng, Al;1\nb;Wu, Bo;0\n", ";"),
        ("id,topics,q1\na,x;y;z;w,1\nb,x;y;z;w,0\n", ","),
        ("Algebra\nid,full name,q1\na,Al O'Neil,1\nb,Bo D'Arcy,0\n", ","),
        ("Algebra exam\nid, q1\na, 1\nb, 0\n", ","),
        ("Algebra\n\nid\tq1\na\t1\nb\t0\n", "\t"),
        ('"id"|"note"|"q1"\n"a"|"x,y"|"1"\n"b"|"x,y"|"0"\n', "|"),
        ('id,note,q1\na,"x;y\nx;y\nx;y",1\nb,"x;y\nx;y\nx;y",0\n', ","),
        ("id  q1\n a  1,0\n b  0,0 \n", " "),
        ("Algebra\nid q1\na 1\nb 0\n", " "),
    ],
)
def test_the_separator_is_detected(file, separator):
    exam = read_exam(file, ITEMS)
    assert (get_ids(exam), exam.reading.responses.separator) == (["a", "b"], separator)


def test_too_many_columns_are_rejected_before_any_row_is_parsed(monkeypatch):
    monkeypatch.delattr(delimited, "find_start")
    file = to_text([["id", *(f"q{n}" for n in range(60_000))], ["a", *"1" * 60_000]])
    with pytest.raises(InputError, match="60,001 cells, and the limit is 20,200") as raised:
        read_exam(file)
    assert raised.value.faults[0].row == 1


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "iso2022_jp", "koi8-r"])
def test_a_wrong_encoding_is_rejected_and_the_correct_one_is_accepted(encoding):
    file = "id,q1\nИван,1\n".encode(encoding)
    if not file.isascii():
        with pytest.raises(InputError, match="not utf-8 throughout"):
            read_exam(file, encoding="utf-8")
    exam = read_exam(file, encoding=encoding)
    assert (get_ids(exam), exam.reading.responses.encoding_assumed) == (["Иван"], False)


def test_no_codec_crashes_or_corrupts_utf_8():
    accepted_count = 0
    for name in [*(module.name for module in pkgutil.iter_modules(encodings.__path__)), "a\0"]:
        try:
            Options(encoding=name)
        except ValidationError:
            continue
        accepted_count += 1
        assert get_ids(read_exam("id,q1\nZoë,1\n", encoding=name)) == ["Zoë"]
        for file in (b"id,q1\n\\ud800+2AA-\xff\x81,1\n", b"i\0\0\xd8,\0q"):
            try:
                assert len(get_ids(read_exam(file, encoding=name))) == 1
            except InputError as error:
                assert error.faults[0].file == "responses"
    assert accepted_count > 100


@pytest.mark.parametrize("name", ["x^2", "x\x01a", "xڀ", "(µ/ý"])
def test_a_first_row_that_starts_as_compressed_data_does(name):
    assert get_ids(read_exam(f"id,q1\n{name},1\nb,0\n")) == [name, "b"]


@pytest.mark.parametrize(
    "rows",
    [
        'b,",1\nc,",0\n',
        'b, ", 1\nc, ", 0\n',
        'b,",1\nx,north,1\nc,",0\n',
        'b,"north,1\nc,north",0\n',
        '"b,north,1\nc",north,0\n',
    ],
)
def test_stray_quotes_do_not_merge_rows(rows):
    file = f"id,school,q1\na,north,1\n{rows}"
    with pytest.raises(InputError, match='whole rows; remove the stray "') as raised:
        read_exam(file, ITEMS)
    assert raised.value.faults[0].row == 3
    corrected = file.replace('"', "")
    assert get_ids(read_exam(corrected, ITEMS)) == [row[0] for row in corrected.splitlines()[1:]]


@pytest.mark.parametrize("note", ["late\nleft early", "late\nill, tired, cold\nleft", "a\n\nb"])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_a_note_may_span_lines(note, order):
    rows = [["id", "note", "q1"], ["a", note, "1"], ["b", "", "0"]]
    exam = read_exam(to_text([[row[index] for index in order] for row in rows]), ITEMS)
    assert (get_ids(exam), exam.responses.attributes["note"][0]) == (["a", "b"], note)


def test_notes_across_batches_keep_the_rows_numbers(monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 50)
    monkeypatch.setattr(delimited, "_HEAD_CHARACTERS", 64)
    rows = [[f"e{n}", "a line\n" * 20 * (n % 7 == 0), "1"] for n in range(100)]
    file = to_text([["id", "note", "q1"], *rows])
    assert get_ids(read_exam(file, ITEMS, separator=",")) == [row[0] for row in rows]
    with pytest.raises(InputError, match="ragged") as raised:
        read_exam(file + "last,1\n", ITEMS, separator=",")
    assert raised.value.faults[0].row == file.count("\n") + 1
