"""A fast path that removes plain cells from a worksheet's XML before the parser reads it.

A plain cell has a reference, at most a style and a type, and one value without entities or a
formula. It is a complete element, so the rest is still a well-formed worksheet.
"""

import re
from dataclasses import dataclass

import polars as pl

_CELL_START = '<c r="'
_UTF8_PROLOG = re.compile(
    rb"(?:\xef\xbb\xbf)?"
    rb'(?:<\?xml version="1\.0"(?i: encoding="utf-8")?(?: standalone="\w+")? ?\?>)?'
    rb"\s*(?=<worksheet[\s>])"
)
# Matches from the end of the reference to the next cell.
_PLAIN_BODY = (
    r'^(?: s="(?P<style>[0-9]+)")?(?: t="(?P<kind>[A-Za-z]+)")?(?: s="(?P<late_style>[0-9]+)")?'
    r"(?P<content> ?/>|>(?:<v>(?P<value>[-+.0-9A-Za-z]+)</v>|"
    r'<is><t(?: xml:space="preserve")?>(?P<inline_text>[^<>&\x00-\x1f\x{fffe}\x{ffff}]*)</t></is>'
    r")?</c>)$"
)
# Within a comment, CDATA or a processing instruction, a cell is only text. A cell without a
# reference takes its column from the previous one, which the parser must therefore see.
_CONTEXT_DEPENDENT_XML = re.compile(rb'<[!?]|<c(?! r=")[\s/>].{3}', re.DOTALL)


@dataclass(frozen=True)
class PlainCells:
    references: pl.Series
    distinct_values: pl.DataFrame  # the columns `kind`, `style` and `value`
    value_indices: pl.Series  # for each reference, a row of `distinct_values`


class PlainCellExtractor:
    """Takes the consecutive blocks of one worksheet."""

    def __init__(self) -> None:
        self._is_enabled = True
        self._previous_end: bytes | None = None  # where a tag that spans two blocks starts

    def extract_cells(self, xml: bytes) -> tuple[PlainCells | None, bytes]:
        """Return the plain cells of the block `xml`, if any, and the XML to parse."""
        prolog_length = 0
        if self._previous_end is None:
            self._previous_end = b""
            prolog = _UTF8_PROLOG.match(xml)
            self._is_enabled, prolog_length = bool(prolog), prolog.end() if prolog else 0
        if not self._is_enabled:
            return None, xml
        # The last cell may be incomplete, so it is left to the parser.
        start, end = xml.find(_CELL_START.encode()), xml.rfind(_CELL_START.encode())
        cells, remainder = None, xml
        if start < end:
            cells, other_xml = _split_cells(xml[start + len(_CELL_START) : end].decode())
            remainder = xml[:start] + other_xml.encode() + xml[end:]
        unchecked_xml = self._previous_end + remainder[prolog_length:]
        self._previous_end = unchecked_xml[-len(_CELL_START) :]
        if _CONTEXT_DEPENDENT_XML.search(unchecked_xml):
            self._is_enabled = False
            return None, xml
        return cells, remainder


def _split_cells(xml: str) -> tuple[PlainCells, str]:
    """Return the plain cells and the other XML. `xml` starts at a cell's reference."""
    elements = pl.Series([xml]).str.split(_CELL_START)[0]
    references, bodies = elements.str.splitn('"', 2).struct.unnest()
    # A sheet of answers has few distinct bodies, so each is matched only once.
    fields = (
        bodies.unique()
        .to_frame("body")
        .with_columns(pl.col("body").str.extract_groups(_PLAIN_BODY).struct.unnest())
        .filter(
            pl.col("content").is_not_null(),
            pl.col("style").is_null() | pl.col("late_style").is_null(),
        )
    )
    indices = bodies.cast(pl.Enum(fields["body"]), strict=False).to_physical()
    values = fields.select(
        "kind", style=pl.coalesce("style", "late_style"), value=pl.coalesce("value", "inline_text")
    )
    has_value = (values["value"].fill_null("") != "").gather(indices).fill_null(False)
    other_xml = (_CELL_START + elements.filter(indices.is_null())).str.join("").item()
    return PlainCells(references.filter(has_value), values, indices.filter(has_value)), other_xml
