"""Validation and detection of text encodings."""

import codecs
import io
from functools import partial
from typing import IO

lazy import chardet

# Python lists these as text codecs, but they are ASCII escape schemes that no table file uses.
_ESCAPE_CODECS = {"hz", "idna", "punycode", "raw-unicode-escape", "unicode-escape", "utf-7"}
# Code pages are never detected: a few accented ids cannot distinguish them.
_UNICODE_ENCODINGS = [
    *("utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
]
_BLOCK_BYTES = 1 << 16


def validate_encoding(name: str) -> str:
    try:
        "".encode(name)
        if (codec := codecs.lookup(name).name) not in _ESCAPE_CODECS:
            return codec
    except LookupError, ValueError:
        pass
    raise ValueError("not a known text encoding; try utf-8 or cp1250")


def find_encoding(file: IO[bytes], requested: str | None) -> str | None:
    """Return the file's Unicode encoding, or else the `requested` encoding.

    Unicode takes precedence because one `encoding` option applies to all files of an upload.
    """
    detected = chardet.detect(
        _read_sample(file),
        include_encodings=["ascii", *_UNICODE_ENCODINGS],
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    if detected == "ascii":  # ISO 2022 uses only these bytes too
        return requested if requested and requested.startswith("iso2022") else "utf-8"
    return detected or requested


def open_text(file: IO[bytes], encoding: str) -> io.TextIOWrapper:
    """Open `file` as text with universal newlines."""
    file.seek(0)
    return io.TextIOWrapper(file, encoding)


def _read_sample(file: IO[bytes]) -> bytes:
    """Read from the first non-ASCII block, since only the last row may have an accent."""
    file.seek(0)
    for block in iter(partial(file.read, _BLOCK_BYTES), b""):
        if not block.isascii():
            return block + file.read(_BLOCK_BYTES)
    file.seek(0)
    return file.read(_BLOCK_BYTES)
