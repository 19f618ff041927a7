"""Opens a file of any supported format, detected from its content and not its name."""

from contextlib import ExitStack
from dataclasses import replace
from typing import IO

from examlens.core.limits import Limits
from examlens.exams.uploads.options import FixedWidth
from examlens.ingest.formats.archives import UnpackedFile, decompress_gzip, extract_zip
from examlens.ingest.formats.delimited import read_delimited
from examlens.ingest.formats.fixed_width import read_fixed_width
from examlens.ingest.formats.parquet import read_parquet
from examlens.ingest.formats.signatures import (
    GZIP,
    PARQUET,
    SPSS,
    XLS,
    ZIP,
    find_unsupported_format,
)
from examlens.ingest.formats.spss import read_spss
from examlens.ingest.formats.table import Part, Table
lazy from examlens.ingest.formats.excel.workbook import read_workbook
lazy from examlens.ingest.formats.excel.xls import open_xls
lazy from examlens.ingest.formats.excel.xlsx import open_xlsx

_MAX_ARCHIVE_DEPTH = 2  # nesting depth, as in a zip of gzipped files


def peek(file: IO[bytes], byte_count: int = 256) -> bytes:
    file.seek(0)
    start = file.read(byte_count)
    file.seek(0)
    return start


def unpack(file: IO[bytes], part: Part, limits: Limits, stack: ExitStack) -> IO[bytes]:
    """Return a temporary file with the decompressed content, or `file` if it is uncompressed."""
    for _ in range(_MAX_ARCHIVE_DEPTH + 1):
        start = peek(file)
        if start.startswith(GZIP):
            file = decompress_gzip(file, part, limits, stack)
        elif start.startswith(ZIP) and (member := extract_zip(file, part, limits, stack)):
            file = member
        else:
            return file
    raise part.build_error("the archive holds archives within archives; send the file inside them")


def open_table(
    file: IO[bytes], part: Part, limits: Limits, *, gzipped: bool, fixed: FixedWidth | None = None
) -> Table:
    """Open the table in a file from `unpack`. An `UnpackedFile`'s metadata overrides `gzipped`."""
    start = peek(file)
    if start.startswith((*ZIP, XLS)):
        table = _open_workbook(file, part, limits)
    elif start.startswith(PARQUET):
        table = read_parquet(file.read(), part, limits)
    elif start.startswith(SPSS):
        table = read_spss(file, part)
    elif format_name := find_unsupported_format(start):
        raise part.build_error(
            f"the file is {format_name}, which is not supported; download or save the table as "
            "CSV or xlsx"
        )
    elif fixed:
        table = read_fixed_width(file, part, fixed)
    else:
        table = read_delimited(file, part, limits)
    origin: dict[str, object] = {"gzip": gzipped}
    if isinstance(file, UnpackedFile):
        skipped = [*file.skipped, *table.reading.skipped]
        origin = {"gzip": file.gzip, "zip_member": file.zip_member, "skipped": skipped}
    return replace(table, reading=table.reading.model_copy(update=origin))


def _open_workbook(file: IO[bytes], part: Part, limits: Limits) -> Table:
    if peek(file).startswith(ZIP):
        return read_workbook(open_xlsx(file, part, limits), "xlsx", part)
    return read_workbook(open_xls(file.read(), part), "xls", part)
