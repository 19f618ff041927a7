"""Queue priority, and the default number of processes."""

import os

import pytest

from examlens.core.cpu_count import count_usable_cores
from examlens.storage.queue import scheduling
from examlens_workers.broker import QueueOrder


def test_smaller_jobs_go_first_but_larger_ones_do_not_starve(monkeypatch):
    claimed, order = [], QueueOrder()
    monkeypatch.setattr(scheduling.time, "monotonic", lambda: len(claimed))  # a task takes a second
    order.update(["examlens.large", "examlens.small"])
    for _ in range(25):  # neither queue is ever empty
        first = order.consume(2)[0]
        order.rotate(first)
        claimed.append(first.removeprefix("examlens."))
    assert claimed == [*["small"] * 11, "large"] * 2 + ["small"]


def test_a_served_queue_does_not_count_as_starved(monkeypatch):
    scheduler = scheduling.QueueScheduler()
    for second in range(0, 600, 60):
        monkeypatch.setattr(scheduling.time, "monotonic", lambda now=second: now)
        assert scheduler.get_order() == ["small", "medium", "large"]
        scheduler.record_claim("large")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_a_cpu_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert count_usable_cores(tmp_path) == cores
