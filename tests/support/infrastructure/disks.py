"""A small disk that a test can fill."""

import errno
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


class Disk:
    def __init__(self, path):
        self.path, self._filler = path, path / "filler"

    def fill(self, free_bytes=0):
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            filler.truncate(filler.tell() - free_bytes)

    def free_space(self):
        self._filler.unlink()


@contextmanager
def mount_small_disk(megabytes):
    """A tmpfs. The test is skipped where none may be mounted."""
    with tempfile.TemporaryDirectory() as directory:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", directory]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("this user may not mount a tmpfs")
        try:
            yield Disk(Path(directory))
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)
