"""The xlsx fast path gives the same cells as the XML parser alone."""

import io

import polars as pl
import pytest

from examlens.core.errors import FaultCollector, InputError
from examlens.core.limits import Limits
from examlens.ingest.formats.excel import xlsx
from examlens.ingest.formats.excel.plain_cells import PlainCellExtractor
from examlens.ingest.formats.table import Part
from tests.support.file_formats import read_zip, to_xlsx, to_zip

SHEET = "xl/worksheets/sheet1.xml"
MEMBERS = read_zip(to_xlsx([["id", "q1"], ["a", "1"]]))


def build_sheet(cell_xml, prolog='<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'):
    """Return a worksheet with `cell_xml` between the plain cells A2 and E2."""
    return (
        f'{prolog}<worksheet xmlns="urn:test"><sheetData><row r="2"><c r="A2"><v>7</v></c>'
        f'{cell_xml}<c r="E2"><v>8</v></c><c r="F2"><v>9</v></c></row></sheetData></worksheet>'
    )


def read_cells(xml):
    file = io.BytesIO(to_zip(MEMBERS | {SHEET: xml}))
    (sheet,) = xlsx.open_xlsx(file, Part("responses", FaultCollector()), Limits())
    try:
        blocks = list(sheet.blocks())
    except InputError as error:
        return error.faults
    return sorted(pl.concat(block.cells for block in blocks).rows()), blocks[-1].unsaved


@pytest.mark.parametrize(
    "cell_xml",
    [
        '<c r="B2" s="0" t="n"><v>1.50E-2</v></c><c r="C2" t="b" s="0"><v>1</v></c>',
        '<c r="B2" s="0"/><c r="C2"></c><c r="D2" t="inlineStr"><is><t></t></is></c>',
        '<c r="B2" t="inlineStr"><is><t xml:space="preserve"> Kö"ln_x000A_</t></is></c>',
        '<c r="B2" t="inlineStr"><is><t>a&amp;b\r\nc</t></is></c>',
        '<c r="B2"><f>1+1</f><v>2</v></c><c r="C2"><f>1+1</f></c>',
        '<c r="B2"><v>1</v></c><c><v>2</v></c><c s="0"><v>3</v></c>',
        '<c r="B2"><v>1</v></c><c s="0" r="D2"><v>3</v></c>',
        '<!-- <c r="B2"><v>1</v></c><c r="C2"><v>1</v></c><c r="D2"><v>1</v></c> -->',
        '<?skip <c r="B2"><v>1</v></c><c r="C2"><v>1</v></c>?>',
        '<c r="B2" t="str"><v><![CDATA[<c r="C2"><v>1</v></c><c r="D2"/>]]></v></c>',
        '<c r="B2" s="0" s="0"><v>1</v></c>',
        '<c r="B2" t="s"><v>99</v></c>',
        '<c r="B0"><v>1</v></c>',
        '<c r="B2"><v>1</v>',
        '<c r="B2" t="inlineStr"><is><t>\x01</t></is></c>',
    ],
)
def test_cells_equal_those_of_the_parser(cell_xml, monkeypatch):
    xml = build_sheet(cell_xml).encode()
    with monkeypatch.context() as patch:
        patch.setattr(PlainCellExtractor, "extract_cells", lambda self, xml: (None, xml))
        expected = read_cells(xml)
    start = xml.index(cell_xml.encode())
    for block_bytes in (len(xml), *range(start, start + 8), start + 23, start + 25):
        monkeypatch.setattr(xlsx, "_BLOCK_BYTES", block_bytes)
        assert read_cells(xml) == expected


def test_another_encoding_is_left_to_the_parser():
    prolog = '<?xml version="1.0" encoding="ISO-8859-1"?>'
    xml = build_sheet('<c r="B2" t="inlineStr"><is><t>Ã¶</t></is></c>', prolog)
    assert (1, 1, "Ã¶") in read_cells(xml.encode("latin-1"))[0]


def test_a_block_boundary_does_not_disable_the_fast_path():
    xml = build_sheet('<c r="B2"><v>1</v></c>').encode()
    start = xml.index(b'<c r="B2"')
    for boundary in range(start, start + 8):
        extractor = PlainCellExtractor()
        extractor.extract_cells(xml[:boundary])
        cells, other_xml = extractor.extract_cells(xml[boundary:])
        assert "E2" in cells.references
        assert b"E2" not in other_xml
