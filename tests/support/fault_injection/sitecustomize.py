"""On a worker's PYTHONPATH, injects the fault that a job's dataset name specifies."""

import os
import signal
import sys
import time
from functools import partial

from examlens.core.runtime import tune_runtime


def inject_fault(run_stages, stages, context, progress):
    exam = context.exam
    if stages[0].name != "calibration":
        return run_stages(stages, context, progress)
    if exam.name == "kills its worker":
        os.kill(os.getpid(), signal.SIGKILL)
    if exam.name == "hangs":
        time.sleep(3600)
    if exam.name == "meets a bug":
        raise ValueError(f"examinee {next(exam.iter_examinee_ids())[0]}")
    _, waits, gate = (exam.name or "").partition("waits for ")
    while waits and not os.access(gate, os.F_OK):
        progress("calibration", 0.25)
        time.sleep(0.02)
    return run_stages(stages, context, progress)


def pause_after_insert(insert_all, connection, table, rows):
    """If the file `$PAUSE_PUBLISHING` exists, delete it and hang inside the transaction."""
    insert_all(connection, table, rows)
    if os.access(path := os.environ.get("PAUSE_PUBLISHING", ""), os.F_OK):
        os.unlink(path)  # noqa: PTH108
        time.sleep(3600)


# The package takes seconds to import, and multiprocessing's resource tracker runs no job.
if "resource_tracker" not in " ".join(sys.orig_argv):
    tune_runtime()
    from examlens.storage.publications import writing
    from examlens.tasks import executor

    executor.run_stages = partial(inject_fault, executor.run_stages)
    writing.insert_all = partial(pause_after_insert, writing.insert_all)
