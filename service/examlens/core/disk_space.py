"""Detection of a full disk."""

import errno
import tempfile
from pathlib import Path

# A full disk, an exceeded quota, and the file size limit.
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# With less free space, even a small exam may not fit.
PROBE_BYTES = 1 << 20


def is_disk_full(error: BaseException) -> bool:
    if not isinstance(error, OSError):
        return False
    # `tempfile` raises this message if writing fails in every candidate directory.
    return error.errno in DISK_FULL_ERRNOS or "No usable temporary directory" in str(error)


def has_disk_space(directory: Path | None = None) -> bool:
    """Write a probe file to `directory` (default `TMPDIR`). Free space would miss a quota."""
    try:
        with tempfile.TemporaryFile(dir=directory) as probe:
            probe.write(bytes(PROBE_BYTES))
    except OSError as error:
        return not is_disk_full(error)
    return True
