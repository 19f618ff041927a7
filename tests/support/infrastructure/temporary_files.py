"""The directory for the tests' temporary files."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

SHARED_MEMORY_PATH = Path("/dev/shm")
MIN_FREE_BYTES = 4 << 30  # a container's is often only 64 MB


def use_memory_for_temporary_files():
    """On a disk, it can take minutes to flush and delete the files of so many databases.

    Set `TMPDIR` to choose another directory, and to keep the files of a failed test.
    """
    if "TMPDIR" in os.environ or not os.access(SHARED_MEMORY_PATH, os.W_OK):
        return
    if shutil.disk_usage(SHARED_MEMORY_PATH).free < MIN_FREE_BYTES:
        return
    directory = tempfile.mkdtemp(prefix="examlens-", dir=SHARED_MEMORY_PATH)
    Path(directory).chmod(0o711)  # under root, PostgreSQL runs as another user
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    os.environ["TMPDIR"] = tempfile.tempdir = directory
