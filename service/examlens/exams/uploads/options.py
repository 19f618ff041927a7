"""Upload options, and the documents that report how an upload was read."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from examlens.core.documents import Document, Name
from examlens.core.limits import MAX_ATTRIBUTES, MAX_LISTED, MAX_WORKSHEETS
from examlens.exams.scheme import Rules
from examlens.exams.uploads.encodings import validate_encoding

Layout = Literal["wide", "long", "string"]
AnswersBy = Literal["position", "item"]


RowNumbers = Annotated[list[Annotated[int, Field(ge=1, lt=2**32)]], Field(max_length=MAX_LISTED)]
Separator = Annotated[
    str,
    StringConstraints(pattern=r"^[\t !#-/:-@\[-`{-~]$"),
    BeforeValidator(lambda name: "\t" if name in ("tab", r"\t") else name),
]


Attempt = Literal["first", "last", "best"]
SourceName = Literal[
    "moodle",
    "canvas",
    "google_forms",
    "microsoft_forms",
    "gradescope",
    "zipgrade",
    "qti",
    "fixed_width",
    "plain",
]
Span = Annotated[list[Annotated[int, Field(ge=1, le=20_000)]], Field(min_length=2, max_length=2)]


class FixedWidth(Document):
    """The first and last character position of each field in a line of text, counted from 1."""

    answers: Span
    """The first and last character of the marks, which take one character each."""
    id: Span | None = None
    """The first and last character of the examinee's id."""
    booklet: Span | None = None
    """The first and last character of the booklet's name."""
    attributes: Annotated[dict[Name, Span], Field(max_length=MAX_ATTRIBUTES)] = {}
    """The first and last character of each further field to keep, by the name to give it."""

    def get_spans(self) -> dict[str, list[int]]:
        standard_spans = {"id": self.id, "booklet": self.booklet, "answers": self.answers}
        return {name: span for name, span in standard_spans.items() if span} | self.attributes

    @model_validator(mode="after")
    def _validate_spans(self) -> Self:
        if self.attributes.keys() & {"id", "booklet", "answers"}:
            raise ValueError("an attribute cannot be called id, booklet or answers")
        start, end = self.answers
        for name, (first, last) in self.get_spans().items():
            if first > last or (name != "answers" and first <= end and last >= start):
                raise ValueError(
                    f"`{name}` must be [first, last] with first <= last, outside `answers`"
                )
        return self


class Options(Rules):
    """How to read and mark an uploaded exam."""

    name: Name | None = None
    """A name for the dataset."""
    source: SourceName | None = None
    """The platform that exported the responses. By default, it is detected from the file. `plain`
    reads the file as an ordinary table."""
    attempt: Attempt | None = None
    """Which attempt counts, if an export has several finished attempts by one examinee."""
    totals: Literal["source", "items"] | None = None
    """Which score counts if an export's totals differ from the sums of its items by more than
    rounding. `source` keeps the file's totals, and stores each difference in the attribute
    `score_adjustment`. `items` sums the items, and applies `points`."""
    fixed_width: FixedWidth | None = None
    """For a text file without separators, where each field stands in a line."""
    key_row: Annotated[int, Field(ge=1, lt=2**32)] | None = None
    """The row of the responses file that holds the key, counted from 1 with the header included."""
    layout: Layout = "wide"
    """How the responses are laid out. `wide` has a column for each item, `long` has a row for each
    answer, and `string` has one column that holds all of an examinee's marks."""
    id_column: Name | None = None
    """The column that holds the examinees' ids. In a file without a header, the columns are named
    `1`, `2` and so on."""
    attribute_columns: Annotated[list[Name], Field(max_length=MAX_ATTRIBUTES)] = []
    """The columns that describe the examinee, such as a school. With an items file, every column
    that is not one of its items is such a column."""
    ignore_columns: Annotated[list[Name], Field(max_length=MAX_LISTED)] = []
    """The columns, in any of the files, that are neither read nor stored."""
    skip_rows: RowNumbers = []
    """The rows of the responses file that are not examinees, such as a key or a total. Rows are
    counted from 1 with the header included."""
    keep_rows: RowNumbers = []
    """The rows that are examinees although they look like a key or a footer. Rows are counted as in
    `skip_rows`."""
    answers_column: Name | None = None
    """In the `long` and `string` layouts, the column that holds the marks."""
    item_column: Name | None = None
    """In the `long` layout, the column that holds each answer's item id or position."""
    booklet_column: Name | None = None
    """The column that names each examinee's booklet. The default is `booklet`."""
    answers_by: AnswersBy | None = None
    """With a booklets file, whether the answers are listed by position on the sheet or by item. It
    is needed only if the file could mean either."""
    header: bool = True
    """Whether the responses file has a header row that names its columns."""
    separator: Separator | None = None
    """The character between the cells of the responses file. By default, it is detected."""
    encoding: Annotated[Name, AfterValidator(validate_encoding)] | None = None
    """The text encoding. UTF-8, UTF-16, and UTF-32 are detected. Any other text is taken
    for Windows-1252, unless that would decide an id or a mark."""
    sheet: Name | Annotated[list[Name], Field(min_length=1, max_length=MAX_WORKSHEETS)] | None = (
        None
    )
    """The worksheet that holds the responses, if the workbook has several. A list reads several
    worksheets with the same columns as one table, with the worksheet's name as the attribute
    `sheet`. Row numbers then continue from one worksheet to the next."""
    transpose: bool = False
    """Whether the responses file has a row for each item and a column for each examinee. Row
    numbers in options and faults then count the file's columns."""
    decimal_separator: Literal[".", ","] | None = None
    """The decimal separator in the answers and keys of numeric items. The other character then
    separates thousands. It is needed only for an ambiguous number, such as `1,000`."""


class Skipped(Document):
    """A row, column or worksheet that was not read as answers."""

    row: int | None = None
    """The number of the skipped row, counted from 1."""
    column: str | None = None
    """The name of the skipped column."""
    sheet: str | None = None
    """The name of the skipped worksheet, or of the skipped file in an archive."""
    reason: str
    """Why this part of the file was skipped."""


class FileReading(Document):
    """How one file was understood."""

    format: Literal["text", "xlsx", "xls", "parquet", "json", "sav", "xml"]
    """The file's format, as detected from its content."""
    gzip: bool = False
    """Whether the file was compressed with gzip."""
    zip_member: str | None = None
    """If the upload was a zip archive, the name of the file in it that was read."""
    encoding: str | None = None
    """The text encoding that the file was read in."""
    encoding_assumed: bool = False
    """Whether the file was taken to be Windows-1252, because it is not Unicode and no `encoding`
    was given."""
    separator: str | None = None
    """The character between the file's cells."""
    sheet: str | None = None
    """The name of the worksheet that was read. Several names are separated by commas."""
    header_row: int | None = None
    """The row that names the columns. Rows above it were skipped."""
    ignored_columns: list[str] = []
    """The columns that are not used, such as the response times in a `long` file."""
    skipped: list[Skipped] = []
    """Each row, column and worksheet that holds something and was not read, with the reason."""


class TotalDifference(Document):
    """An examinee whose total in the file is not the sum of their points."""

    examinee_id: str
    """The examinee's id."""
    in_file: float
    """The examinee's total as the file states it."""
    score: float
    """The examinee's rule-based score as examlens computes it."""


class Reading(Document):
    """How the upload was understood."""

    responses: FileReading
    """How the responses file was read. If the ratings came alone, it describes their file."""
    items: FileReading | None = None
    """How the items file was read, if there was one."""
    booklets: FileReading | None = None
    """How the booklets file was read, if there was one."""
    ratings: FileReading | None = None
    """How the ratings file was read, if there was one."""
    source: SourceName = "plain"
    """The platform that the responses were taken to come from. `plain` is an ordinary table."""
    total_difference_count: int | None = None
    """The number of examinees whose total in the file differs from their score. It is null if no
    total was compared, and above 0 only if `totals` is `items`."""
    total_differences: list[TotalDifference] = []
    """The first 10,000 examinees whose total in the file differs from their score."""
    adjustment_count: int = 0
    """The number of examinees who were given a `score_adjustment` at upload, so that their score
    equals their total in the file."""
    layout: Layout | None = None
    """The layout of the responses file. It is null for JSON and for a platform's export."""
    id_column: str | None = None
    """The column that held the examinees' ids. It is null if the rows were numbered from 1
    instead."""
    answers_column: str | None = None
    """The column that held the marks, in the `long` and `string` layouts."""
    item_column: str | None = None
    """The column that held each answer's item id or position, in the `long` layout."""
    booklet_column: str | None = None
    """The column that named each examinee's booklet."""
    answers_by: AnswersBy = "item"
    """Whether answers were matched to items directly or through their booklet's positions."""
