"""Tables in zip archives."""

import gzip
import zipfile

import pytest

from examlens.core.errors import InputError, PayloadTooLargeError
from examlens.core.limits import Limits
from tests.support.exams import read_exam
from tests.support.file_formats import FILE_FORMATS, to_zip

ROWS = [["id", "q1"], ["a", "1"]]
CSV = FILE_FORMATS["csv"](ROWS)


@pytest.mark.parametrize("file_format", ["csv", "gzip", "xlsx", "xls", "parquet"])
def test_the_only_table_is_read(file_format):
    other_members = {"may/": b"", ".DS_Store": b"x", "may/~$t.xlsx": b"x", "README.txt": b"Hello"}
    exam = read_exam(to_zip(other_members | {"may/t": FILE_FORMATS[file_format](ROWS)}))
    reading = exam.reading.responses
    assert (list(exam.responses.ids), reading.zip_member) == (["a"], "may/t")
    assert reading.gzip == (file_format == "gzip")
    assert [entry.sheet for entry in reading.skipped] == ["README.txt"]


def test_several_tables_are_selected_by_part_name():
    items = "item_id,section\nq1,Algebra\n"
    with pytest.raises(InputError, match=r"'may.csv', 'items.csv'.*call just one 'responses'"):
        read_exam(to_zip({"may.csv": CSV, "items.csv": items}))
    file = to_zip({"Responses.csv": CSV, "items.csv": items})
    exam = read_exam(file, file)
    assert (list(exam.responses.ids), list(exam.scheme.get_section_indices())) == (
        ["a"],
        ["Algebra"],
    )


def test_the_byte_limit_applies_after_unzipping():
    with pytest.raises(PayloadTooLargeError, match="unpacks"):
        read_exam(to_zip({"t.csv": CSV * 10_000}), limits=Limits(max_upload_bytes=50_000))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (to_zip({}), "no table"),
        (to_zip({"t.csv": CSV}, zipfile.ZIP_BZIP2), "send the file inside"),
        (to_zip({"t.csv": CSV})[:-9], "truncated"),
        (to_zip({"META-INF/manifest.xml": "<a/>", "content.xml": "<a/>"}), "save it as xlsx"),
        (to_zip({"t": to_zip({"t": gzip.compress(CSV, mtime=0)})}), "archives within"),
    ],
    ids=range(5),
)
def test_an_archive_that_cannot_be_read(file, cause):
    with pytest.raises(InputError, match=cause):
        read_exam(file)
