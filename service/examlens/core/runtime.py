"""Process-wide tuning, applied before NumPy is imported."""

import atexit
import ctypes
import gc
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's names for the options of `mallopt`


def tune_runtime() -> None:
    # The matrices are cache-sized, so BLAS threads would only contend with other workers.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(name, "1")
    # Jobs create many documents without reference cycles, which the default thresholds would make
    # the garbage collector traverse repeatedly.
    gc.set_threshold(200_000, 20, 20)
    # Skip the final collection of all modules at exit.
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        _raise_malloc_thresholds()


def _raise_malloc_thresholds() -> None:
    """Keep freed arrays in the heap. By default glibc returns them to the kernel, and the page
    faults of the next allocation take a third of the time of an EM iteration."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # glibc's maximum
    libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
