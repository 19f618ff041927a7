"""The byte-bounded cache."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from examlens.core.cache import ByteBoundedCache, measure_bytes


def load_array(cache, key, byte_count=10_000, version=None):
    return cache.get_or_load(key, version, lambda: np.zeros(byte_count, np.uint8))


def test_least_recently_used_values_are_evicted_by_size():
    cache = ByteBoundedCache(35_000)
    first, second, _ = (load_array(cache, key) for key in "abc")
    assert load_array(cache, "a") is first
    load_array(cache, "d", 20_000)
    assert 30_000 < cache.byte_count <= 35_000
    assert load_array(cache, "a") is first
    assert load_array(cache, "b") is not second


def test_an_oversized_value_is_returned_and_evicts_nothing():
    cache = ByteBoundedCache(35_000)
    first = load_array(cache, "a")
    assert len(load_array(cache, "b", 50_000)) == 50_000
    assert load_array(cache, "a") is first


def test_a_new_version_replaces_the_value():
    cache = ByteBoundedCache(35_000)
    first = load_array(cache, "a", version=1)
    byte_count = cache.byte_count
    assert load_array(cache, "a", version=2) is not first
    assert cache.byte_count == byte_count


def test_an_exception_is_not_cached():
    cache = ByteBoundedCache(35_000)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_load("a", None, lambda: 1 / 0)
    assert cache.get_or_load("a", None, lambda: 1) == 1


def test_concurrent_callers_share_one_load_that_blocks_no_other_key():
    cache, started, released = ByteBoundedCache(35_000), threading.Event(), threading.Event()

    def load_blocking():
        started.set()
        assert released.wait(30)
        return object()

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(cache.get_or_load, "a", None, load_blocking) for _ in range(4)]
        started.wait()
        assert cache.get_or_load("b", None, lambda: 1) == 1
        released.set()
    assert len({future.result() for future in futures}) == 1


def test_size_includes_nested_values_and_excludes_shared_objects():
    shared = [bytes(1_000_000)]
    value = SimpleNamespace(tables={"k" * 5000: [np.zeros(1000)]}, shared=shared)
    assert 13_000 < measure_bytes(value, [shared]) < 15_000
