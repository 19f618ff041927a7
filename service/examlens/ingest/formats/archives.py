"""Extracts a file from gzip and zip archives."""

import errno
import gzip
import io
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import IO

from examlens.core.errors import PayloadTooLargeError, truncate
from examlens.core.limits import Limits
from examlens.exams.uploads.options import Skipped
from examlens.ingest.formats.signatures import PARQUET, SPSS, XLS, ZIP
from examlens.ingest.formats.table import Part, normalize_name

# zipfile raises the last three for an unsupported version, an invalid name and an invalid offset.
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)
_SYSTEM_FILE_PREFIXES = ("__macosx", "thumbs.db", "desktop.ini", ".", "~$")
_DOCUMENT_SUFFIXES = {
    ".doc",
    ".docx",
    ".gif",
    ".jpeg",
    ".jpg",
    ".md",
    ".odt",
    ".pdf",
    ".png",
    ".rtf",
}


class UnpackedFile(io.BufferedRandom):
    """A temporary file with an archive's content, and metadata about the archive."""

    gzip: bool = False
    zip_member: str | None = None
    skipped: tuple[Skipped, ...] = ()


def decompress_gzip(file: IO[bytes], part: Part, limits: Limits, stack: ExitStack) -> UnpackedFile:
    try:
        with gzip.open(file) as compressed:
            unpacked = _copy_limited(compressed, file, part, limits, stack)
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise part.build_error("the gzip file is corrupt or truncated") from None
    unpacked.gzip = True
    return unpacked


@contextmanager
def open_zip(file: IO[bytes], part: Part) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            _check_compression(archive, part)
            yield archive
    except (*_READ_ERRORS, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise  # a full disk is a server error; EINVAL, a negative seek offset, is the file's
        message = "the zip archive or xlsx workbook is corrupt or truncated; save it again"
        raise part.build_error(message) from None


def extract_zip(
    file: IO[bytes], part: Part, limits: Limits, stack: ExitStack
) -> UnpackedFile | None:
    """Extract the table from a zip archive. Return None if the archive is an xlsx workbook."""
    with open_zip(file, part) as archive:
        names = set(archive.namelist())
        if names & {"xl/workbook.bin", "META-INF/manifest.xml"}:
            raise part.build_error("OpenDocument and xlsb are not read; save it as xlsx or CSV")
        if names & {"[Content_Types].xml", "xl/workbook.xml"}:
            return None
        member, skipped = _choose_member(archive, part)
        with archive.open(member) as compressed:
            unpacked = _copy_limited(compressed, file, part, limits, stack)
    unpacked.zip_member, unpacked.skipped = member.filename, (*unpacked.skipped, *skipped)
    return unpacked


def is_system_file(member: zipfile.ZipInfo) -> bool:
    """Return whether `member` is operating system metadata."""
    return any(
        component.startswith(_SYSTEM_FILE_PREFIXES) for component in _normalize_path(member).parts
    )


def _normalize_path(member: zipfile.ZipInfo) -> PurePosixPath:
    return PurePosixPath(member.filename.replace("\\", "/").casefold())


def build_size_error(part: Part, limits: Limits) -> PayloadTooLargeError:
    return PayloadTooLargeError(
        f"{part.name} unpacks to more than {limits.max_upload_bytes:,} bytes."
    )


def _check_compression(archive: zipfile.ZipFile, part: Part) -> None:
    for member in archive.infolist():
        if member.flag_bits & 1:
            raise part.build_error("the zip archive has a password; send the file inside it")
        # zipfile decompresses a block of any other method at once, with no size limit.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise part.build_error(
                "the zip archive's compression is not supported; send the file inside it"
            )


def _choose_member(archive: zipfile.ZipFile, part: Part) -> tuple[zipfile.ZipInfo, list[Skipped]]:
    """Return the only table or the one named `part.name`, and the skipped members."""
    paths = {member: _normalize_path(member) for member in archive.infolist() if member.file_size}
    files = [member for member in paths if not is_system_file(member)]
    tables = [
        member
        for member in files
        if paths[member].suffix not in _DOCUMENT_SUFFIXES and paths[member].stem != "readme"
    ]
    named_tables = [
        member
        for member in tables
        if normalize_name(paths[member].name.partition(".")[0]) == part.name
    ]
    if not tables:
        raise part.build_error("the zip archive holds no table; send a CSV, Excel or Parquet file")
    selected, *alternatives = named_tables or tables
    if alternatives:
        member_list = ", ".join(f"'{truncate(member.filename)}'" for member in tables[:20])
        raise part.build_error(
            f"the zip archive holds several files ({member_list}); send one alone, or call just "
            f"one '{part.name}'"
        )
    reason = f"'{truncate(selected.filename)}' was read from the archive instead"
    return selected, [
        Skipped(sheet=member.filename, reason=reason) for member in files if member is not selected
    ]


def _copy_limited(
    compressed: IO[bytes] | gzip.GzipFile,
    archive: IO[bytes],
    part: Part,
    limits: Limits,
    stack: ExitStack,
) -> UnpackedFile:
    unpacked = stack.enter_context(UnpackedFile(tempfile.TemporaryFile(buffering=0)))  # noqa: SIM115
    if isinstance(archive, UnpackedFile):
        unpacked.gzip, unpacked.zip_member = archive.gzip, archive.zip_member
        unpacked.skipped = archive.skipped
    while block := compressed.read(1 << 20):
        if unpacked.tell() + len(block) > limits.max_upload_bytes:
            raise build_size_error(part, limits)
        is_binary_table = block.startswith((*ZIP, *SPSS, PARQUET, XLS))
        if unpacked.tell() == 0 and b"\0" * 4096 in block and not is_binary_table:
            raise part.build_error("the archive holds no table; gzip the file itself")
        unpacked.write(block)
    return unpacked
