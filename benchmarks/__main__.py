"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them."""

import sys
from importlib import import_module

NAMES = [
    "calibration",
    "upload",
    "corrections",
    "concurrent_corrections",
    "jobs",
    "queueing",
    "release",
    "groups",
    "results_day",
    "report",
    "latency",
    "everything",
    "verdicts",
    "fitted_constants",
    "similarity",
    "penalty",
    "compromise",
    "bank_drift",
    "bank_size",
    "assembly",
    "raters",
    "publications",
    "released",
    "targets",
]

for name in sys.argv[1:] or NAMES:
    if name not in NAMES:
        sys.exit(f"The benchmarks are {', '.join(NAMES)}.")
    import_module(f"benchmarks.{name}").main()
