import pickle
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import PEER_ENVIRONMENT

BENCHMARK_DIRECTORY = Path(__file__).parent


def measure_median(work, repeats=1):
    """Return the median time of `repeats` calls, and the last result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return median(times), result


def fit_with_peer(model, outcomes):
    """Return the fastest peer's time, nodes and correlation. It runs in its own environment."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(pickle.dumps((model, outcomes)))
        command = [
            BENCHMARK_DIRECTORY.parent / ".venv-peers/bin/python",
            BENCHMARK_DIRECTORY / "peer.py",
            file.name,
        ]
        subprocess.run(command, check=True, env=PEER_ENVIRONMENT)
        return pickle.loads(Path(file.name).read_bytes())


def print_table(title, *columns):
    """Print a Markdown table's header, and return a function that prints one row."""

    def print_row(*cells):
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))
    return print_row


def format_seconds(value):
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"
