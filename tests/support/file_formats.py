"""Writers for the file formats that users upload."""

import csv
import gzip
import io
import zipfile
from datetime import datetime

import polars as pl
import xlsxwriter
import xlwt


def to_text(rows, separator=",", newline="\n", quoting=csv.QUOTE_MINIMAL):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator=newline, quoting=quoting).writerows(rows)
    return file.getvalue()


def to_xlsx(rows=None, *, origin=(0, 0), **sheets):
    """Cells that look like plain numbers are stored as numbers, as a spreadsheet stores them."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        workbook.set_properties({"created": datetime(2020, 1, 1)})  # the same bytes every time
        for name, table in (sheets or {"Sheet1": rows}).items():
            sheet = workbook.add_worksheet(name)
            for number, row in enumerate(table):
                cells = [
                    int(cell) if cell.isdigit() and str(int(cell)) == cell else cell for cell in row
                ]
                sheet.write_row(origin[0] + number, origin[1], cells)
    return file.getvalue()


def to_xls(rows):
    file, workbook = io.BytesIO(), xlwt.Workbook()
    sheet = workbook.add_sheet("Sheet1")
    for number, row in enumerate(rows):
        for column_index, cell in enumerate(map(str, row)):
            sheet.write(
                number,
                column_index,
                int(cell) if cell.isdigit() and str(int(cell)) == cell else cell,
            )
    workbook.save(file)
    return file.getvalue()


def to_zip(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def read_zip(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def to_parquet(rows):
    file = io.BytesIO()
    pl.DataFrame(rows[1:], schema=rows[0], orient="row").write_parquet(file)
    return file.getvalue()


def _map_cells(rows, change):
    return [[change(cell) for cell in row] for row in rows]


def _format_decimals(rows, point):
    def format_number(cell):
        is_integer = cell.isdigit() and str(int(cell)) == cell
        return f"{cell}{point}0" if is_integer else cell.replace("0.", f"0{point}")

    return [rows[0], *_map_cells(rows[1:], format_number)]


def _add_title_and_padding(rows):
    return [[*row, "", ""] for row in [["Final exam"] + [""] * (len(rows[0]) - 1), *rows]]


FILE_FORMATS = {
    "csv": lambda rows: to_text(rows).encode(),
    "tsv": lambda rows: to_text(rows, "\t").encode(),
    "pipes": lambda rows: to_text(rows, "|").encode(),
    "semicolons and decimal commas": lambda rows: to_text(
        _format_decimals(rows, ","), ";"
    ).encode(),
    "1.0 for 1": lambda rows: to_text(_format_decimals(rows, ".")).encode(),
    "all quoted": lambda rows: to_text(rows, quoting=csv.QUOTE_ALL).encode(),
    "spaces around cells": lambda rows: to_text(_map_cells(rows, " {} ".format)).encode(),
    "BOM and CRLF": lambda rows: to_text(rows, newline="\r\n").encode("utf-8-sig"),
    "CR alone": lambda rows: to_text(rows, newline="\r").encode(),
    "no last newline": lambda rows: to_text(rows).removesuffix("\n").encode(),
    "DOS's end of file": lambda rows: to_text(rows, newline="\r\n").encode() + b"\x1a",
    "UTF-16": lambda rows: to_text(rows, "\t", "\r\n").encode("utf-16"),
    "UTF-16 without a BOM": lambda rows: to_text(rows).encode("utf-16-le"),
    "Windows-1252": lambda rows: to_text(rows, ";").encode("cp1252"),
    "Excel's sep line": lambda rows: f"sep=;\n{to_text(rows, ';')}".encode(),
    "a title": lambda rows: f"Final exam\nPrinted on 3 May\n\n{to_text(rows)}".encode(),
    "a title and empty columns": lambda rows: to_text(_add_title_and_padding(rows)).encode(),
    "empty rows": lambda rows: to_text(
        [[], *rows[:2], [], [""] * len(rows[0]), *rows[2:], []]
    ).encode(),
    "gzip": lambda rows: gzip.compress(to_text(rows).encode(), mtime=0),
    "zip": lambda rows: to_zip({"a/t.csv": to_text(rows), "__MACOSX/a/._t.csv": b"\0\5"}),
    "parquet": to_parquet,
    "xls": to_xls,
    "xlsx": to_xlsx,
    "xlsx with a title, off the corner": lambda rows: to_xlsx(
        _add_title_and_padding(rows), origin=(2, 1)
    ),
    "xlsx with a cover sheet": lambda rows: to_xlsx(
        Cover=[["Confidential"], ["Exam office"]], Data=rows
    ),
}
