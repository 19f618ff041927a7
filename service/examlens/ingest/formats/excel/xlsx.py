"""The worksheets of an xlsx workbook, streamed through an XML parser.

No workbook library is suitable. Calamine allocates every cell up to the farthest, and hides number
formats; openpyxl is several times slower, and gives a formula or its value but not both.
"""

import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from string import ascii_uppercase, digits
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

import polars as pl
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils.cell import (
    column_index_from_string,
    get_column_letter,
    range_boundaries,
)
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.utils.escape import unescape

from examlens.core.limits import Limits
from examlens.ingest.formats.archives import build_size_error
from examlens.ingest.formats.excel.plain_cells import PlainCellExtractor, PlainCells
from examlens.ingest.formats.excel.worksheet import CELLS, Block, Worksheet, format_number
from examlens.ingest.formats.table import Part

_BLOCK_BYTES = 1 << 20
_MAX_TREE_BYTES = 32 << 20  # for the members that are parsed whole, such as the styles
_LAST_ROW, _LAST_COLUMN = 1 << 20, 1 << 14
_READ_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError),
    *(expat.ExpatError, ElementTree.ParseError, pl.exceptions.PolarsError),
    *(LookupError, ValueError, TypeError),  # a missing member, string or attribute
)


@dataclass(frozen=True)
class _Workbook:
    """Workbook-level data that all worksheets use."""

    archive: zipfile.ZipFile
    strings: list[str]
    formats: list[str]  # of each cell style
    epoch: datetime
    needs_recalculation: bool  # fullCalcOnLoad: the writer did not compute its formulas

    def format_value(self, kind: str | None, style: str | None, value: str) -> str:
        if kind == "s":
            return self.strings[int(value)]
        if kind == "b":
            return "true" if value.strip() in ("1", "true") else "false"
        if kind not in (None, "n"):
            return unescape(value)
        style_index = int(style or 0)
        number_format = self.formats[style_index] if style_index < len(self.formats) else "General"
        try:
            return format_number(float(value), number_format, self.epoch)
        except ValueError:
            return value


def open_xlsx(file: IO[bytes], part: Part, limits: Limits) -> list[Worksheet]:
    with _translate_read_errors(part):
        archive = zipfile.ZipFile(file)
        if sum(member.file_size for member in archive.infolist()) > limits.max_upload_bytes:
            raise build_size_error(part, limits)
        path = dict(_read_relationships(archive, "").values())["officeDocument"]
        workbook, relationships = _parse_member(archive, path), _read_relationships(archive, path)
        paths = dict(relationships.values())
        book = _Workbook(
            archive,
            list(_iter_shared_strings(archive, paths.get("sharedStrings"))),
            _read_number_formats(archive, paths.get("styles")),
            MAC_EPOCH if _is_set(workbook, "workbookPr", "date1904") else WINDOWS_EPOCH,
            _is_set(workbook, "calcPr", "fullCalcOnLoad"),
        )
        sheets = []
        for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
            attributes = {name.rpartition("}")[2]: value for name, value in sheet.items()}
            kind, member = relationships.get(attributes["id"], ("", ""))
            if kind == "worksheet":
                visible = attributes.get("state", "visible") == "visible"
                blocks = partial(_iter_blocks, book, member, part)
                sheets.append(Worksheet(attributes["name"], visible, blocks))
        if not sheets:
            raise ValueError("the document has no worksheets")
        return sheets


@contextmanager
def _translate_read_errors(part: Part) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS:
        message = "this is not a readable xlsx workbook; save it again, as xlsx or CSV"
        raise part.build_error(message) from None


def _parse_member(archive: zipfile.ZipFile, path: str) -> ElementTree.Element:
    if archive.getinfo(path).file_size > _MAX_TREE_BYTES:
        raise ValueError(f"member '{path}' exceeds {_MAX_TREE_BYTES:,} bytes")
    with archive.open(path) as member:
        return ElementTree.parse(member).getroot()


def _is_set(workbook: ElementTree.Element, tag: str, flag: str) -> bool:
    return any(element.get(flag) in ("1", "true") for element in workbook.iterfind("{*}" + tag))


def _read_relationships(archive: zipfile.ZipFile, path: str) -> dict[str, tuple[str, str]]:
    """Return the type and path of each member that `path` refers to, by relationship id."""
    directory, name = posixpath.split(path)
    spellings = {name.casefold(): name for name in archive.namelist()}
    relationships = {}
    for link in _parse_member(archive, posixpath.join(directory, "_rels", f"{name}.rels")):
        target = posixpath.normpath(posixpath.join(directory, link.attrib["Target"])).lstrip("/")
        kind = posixpath.basename(link.attrib["Type"])
        if (member := spellings.get(target.casefold())) or kind == "worksheet":
            relationships[link.attrib["Id"]] = kind, member or target
    return relationships


def _iter_shared_strings(archive: zipfile.ZipFile, path: str | None) -> Iterator[str]:
    if path is None:
        return
    with archive.open(path) as member:
        for _, element in ElementTree.iterparse(member):
            if element.tag.rpartition("}")[2] == "si":
                runs = list(element)
                if len(runs) != 1 or not runs[0].tag.endswith("}t"):  # `iterfind` is slow
                    runs = [*element.iterfind("{*}t"), *element.iterfind("{*}r/{*}t")]
                yield unescape("".join(run.text or "" for run in runs))
                element.clear()


def _read_number_formats(archive: zipfile.ZipFile, path: str | None) -> list[str]:
    if path is None:
        return []
    styles = _parse_member(archive, path)
    codes = BUILTIN_FORMATS | {
        int(element.attrib["numFmtId"]): element.get("formatCode", "General")[:255]
        for element in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    cell_styles = styles.iterfind("{*}cellXfs/{*}xf")
    return [codes.get(int(style.get("numFmtId", 0)), "General") for style in cell_styles]


def _iter_blocks(book: _Workbook, path: str, part: Part) -> Iterator[Block]:
    with _translate_read_errors(part), book.archive.open(path) as member:
        sheet, extractor = _SheetParser(), PlainCellExtractor()
        while xml := member.read(_BLOCK_BYTES):
            plain_cells, other_xml = extractor.extract_cells(xml)
            sheet.parser.Parse(other_xml)
            cells = _format_cells(sheet.pop_cells(), book)
            if plain_cells:
                cells = pl.concat([_format_plain_cells(plain_cells, book), cells])
            yield Block(cells)
        sheet.finish()
        # A writer that does not compute formulas stores 0 for each, or nothing.
        placeholder = (
            sheet.first_formula
            if book.needs_recalculation and not sheet.has_computed_value
            else None
        )
        unsaved = sheet.first_unsaved or placeholder
        coordinates = _parse_reference(unsaved) if unsaved else None
        yield Block(
            _format_cells(sheet.pop_cells(), book),
            [_parse_range(reference) for reference in sheet.merged],
            coordinates,
        )


def _parse_reference(reference: str) -> tuple[int, int]:
    left, top, _, _ = range_boundaries(reference)
    if left is None or top is None:
        raise ValueError(f"'{reference}' is not a cell reference")
    return top - 1, left - 1


def _parse_range(reference: str) -> tuple[int, int, int, int]:
    left, top, right, bottom = range_boundaries(reference)
    bottom, right = min(bottom or _LAST_ROW, _LAST_ROW), right or _LAST_COLUMN
    return min(top or 1, _LAST_ROW) - 1, (left or 1) - 1, bottom - 1, right - 1


def _format_cells(raw_cells: pl.DataFrame, book: _Workbook) -> pl.DataFrame:
    # A sheet of answers has few distinct values, so each is formatted only once.
    distinct = raw_cells.drop("reference").unique()
    cells = raw_cells.join(
        distinct.with_columns(_format_values(distinct, book)), on=distinct.columns, nulls_equal=True
    )
    return _build_cells(cells["reference"], cells["text"])


def _format_plain_cells(cells: PlainCells, book: _Workbook) -> pl.DataFrame:
    texts = _format_values(cells.distinct_values, book)
    return _build_cells(cells.references, texts.gather(cells.value_indices))


def _format_values(values: pl.DataFrame, book: _Workbook) -> pl.Series:
    texts = [
        value and book.format_value(kind, style, value) for kind, style, value in values.rows()
    ]
    return pl.Series("text", texts, dtype=pl.String)


def _build_cells(references: pl.Series, texts: pl.Series) -> pl.DataFrame:
    """Return the non-empty `texts` with the coordinates of their `references`."""
    letters = references.str.strip_chars_end(digits)
    indices = {value: column_index_from_string(value) - 1 for value in letters.unique()}
    rows = references.str.strip_chars_start(ascii_uppercase).cast(pl.Int32) - 1
    if not rows.is_between(0, 16 * _LAST_ROW).all():
        raise ValueError("a row number is out of range")
    columns = letters.replace_strict(indices, return_dtype=pl.Int32)
    cells = pl.DataFrame({"row": rows, "column": columns, "text": texts})
    return cells.filter(texts != "").cast(CELLS)


class _SheetParser:
    """Collects the raw cells of a worksheet.

    Handler calls dominate the run time, so the end tag handler is installed only in cells with a
    formula or inline text. Any other value is collected when the next element starts.
    """

    def __init__(self) -> None:
        self.merged: list[str] = []
        self.first_formula: str | None = None
        self.first_unsaved: str | None = None
        self.has_computed_value = False  # whether some formula has a value other than 0
        self._cell_fields: list[str | None] = []  # four entries for each cell
        self._cell: dict[str, str] = {}
        self._row, self._reference, self._value = 0, "", ""
        self._is_formula = self._is_phonetic = self._has_end_handler = self._has_plain_value = False
        self._text: list[str] = []
        self._prefix_length = (
            0  # the length of the namespace prefix that some writers put on each tag
        )
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start_root
        self.parser.CharacterDataHandler = self._text.append

    def pop_cells(self) -> pl.DataFrame:
        """Return and clear the cells that were completed since the last call."""
        cell_fields, self._cell_fields = self._cell_fields, []
        names = ["reference", "kind", "style", "value"]
        columns = {name: cell_fields[offset :: len(names)] for offset, name in enumerate(names)}
        return pl.DataFrame(columns, schema=dict.fromkeys(names, pl.String))

    def _start_root(self, tag: str, attributes: dict[str, str]) -> None:
        self._prefix_length = tag.find(":") + 1
        self.parser.StartElementHandler = self._start_element

    def finish(self) -> None:
        self.parser.Parse(b"", True)
        self._start_element("", {})

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        if self._has_plain_value:
            self._has_plain_value = False
            if value := "".join(self._text).strip():
                self._cell_fields += (
                    self._reference,
                    self._cell.get("t"),
                    self._cell.get("s"),
                    value,
                )
        if self._prefix_length:
            tag = tag[self._prefix_length :]
        if tag == "c":
            self._cell = attributes
            self._reference = attributes.get("r") or self._get_next_reference()
        elif tag == "v":
            self._text.clear()
            if self._has_end_handler or self._cell.get("t") == "str":
                self._enable_end_handler()
            else:
                self._has_plain_value = True
        elif tag == "t":
            self._text.clear()
            self._enable_end_handler()
        elif tag == "row":
            self._row, self._reference = int(attributes.get("r", self._row + 1)), ""
        elif tag == "f":
            self._is_formula = True
            self._enable_end_handler()
        elif tag == "rPh":
            self._is_phonetic = True
        elif tag == "mergeCell":
            self.merged.append(attributes["ref"])

    def _enable_end_handler(self) -> None:
        self._has_end_handler, self.parser.EndElementHandler = True, self._end_element

    def _end_element(self, tag: str) -> None:
        tag = tag[self._prefix_length :]
        if tag == "v" or (tag == "t" and not self._is_phonetic):
            self._value += "".join(self._text)
        elif tag == "c":
            if self._is_formula:
                self._end_formula()
            if value := self._value:
                self._cell_fields += (
                    self._reference,
                    self._cell.get("t"),
                    self._cell.get("s"),
                    value,
                )
            self._value, self._has_end_handler, self.parser.EndElementHandler = "", False, None
        elif tag == "rPh":
            self._is_phonetic = False

    def _end_formula(self) -> None:
        self._is_formula = False
        self.first_formula = self.first_formula or self._reference
        self.has_computed_value = self.has_computed_value or self._value != "0"
        # A formula whose result is the empty text is saved with the kind `str`.
        if not self._value and self._cell.get("t") != "str":
            self.first_unsaved = self.first_unsaved or self._reference
            self._cell["t"], self._value = "str", "="  # otherwise the sheet could appear empty

    def _get_next_reference(self) -> str:
        """Return the reference of a cell without an `r` attribute: it follows the previous one."""
        column = _parse_reference(self._reference)[1] + 1 if self._reference else 0
        return f"{get_column_letter(column + 1)}{self._row}"
