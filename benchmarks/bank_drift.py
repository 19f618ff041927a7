"""How well a bank holds a cut over eight simulated sittings with drift, an edit and a leak."""

import sys
import tempfile

import numpy as np

from benchmarks.harness import print_table
from examlens.core.settings import Settings
from tests.support.bank_programme import run_programme
from tests.support.in_process import serve_in_process


def main(seed_count=40, first_seed=0):
    with (
        tempfile.TemporaryDirectory() as directory,
        serve_in_process(Settings(data_dir=directory)) as api,
    ):
        results = [run_programme(api, first_seed + index) for index in range(seed_count)]
    errors = np.array([result.cut_error for result in results])
    print_row = print_table(f"A bank over eight sittings, {seed_count} seeds", "Figure", "Value")
    print_row("RMS error of the last cut", f"{np.sqrt(np.mean(errors**2)):.3f} SD")
    print_row("Bias of the last cut", f"{errors.mean():+.3f} SD")
    print_row("Mean `link_se` of the last job", f"{np.mean([r.link_se for r in results]):.3f} SD")
    for label, flags in {
        "Anchors that moved by 0.2, flagged": [f for r in results for f in r.moved_flags],
        "Tests of stable anchors, flagged": [f for r in results for f in r.stable_flags],
        "Edited items caught by their first large sitting": [r.is_edit_caught for r in results],
    }.items():
        print_row(label, f"{sum(flags)} of {len(flags)}")
    print_row("Rejected updates", sum(result.rejected_count for result in results))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
