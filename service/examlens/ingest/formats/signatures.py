"""File signatures: the leading bytes that identify a format."""

import re

GZIP = b"\x1f\x8b"
ZIP = (b"PK\x03\x04", b"PK\x05\x06")  # the second starts an archive without members
PARQUET = b"PAR1\x15"
XLS = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
SPSS = (b"$FL2@(#) ", b"$FL3@(#) ")

# Formats that hold no readable table, and that would otherwise be parsed as delimited text.
_UNSUPPORTED_FORMATS = {
    "HTML": re.compile(
        rb"(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body|meta|style|table)[\s>]", re.I
    ),
    "XML": re.compile(rb"<(\?xml|!--|!doctype|[\w:.-]+(\s+[\w:.-]+\s*=|>\s*<))", re.I),
    "PDF": re.compile(rb"%PDF-"),
    "RTF": re.compile(rb"\{\\rtf"),
    "an image": re.compile(rb"\x89PNG|\xd8\xff[\xdb\xe0\xe1]"),
}


def find_unsupported_format(start: bytes) -> str | None:
    """Return the name of the unsupported format whose signature matches `start`, or None."""
    # Without byte order marks and NUL bytes, ASCII text is the same in every Unicode encoding.
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return next(
        (name for name, pattern in _UNSUPPORTED_FORMATS.items() if pattern.match(text)), None
    )
