import multiprocessing
import threading

import pytest

from examlens.psychometrics.data import threads
from examlens.psychometrics.data.threads import map_in_threads


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(threads, "count_threads", lambda: 3)


def list_thread_ids():
    """Each call waits for the other two, so this returns only if three threads run."""
    barrier = threading.Barrier(3, timeout=20)

    def get_thread_id(_):
        barrier.wait()
        return threading.get_ident()

    return list(map_in_threads(get_thread_id, range(3)))


def test_nested_calls_keep_the_order_of_their_arguments():
    def sum_multiples(factor):
        return sum(map_in_threads(lambda value: factor * value, range(10)))

    assert list(map_in_threads(sum_multiples, range(100))) == [45 * n for n in range(100)]


def test_an_error_in_another_thread_reaches_the_caller():
    barrier, caller = threading.Barrier(3, timeout=20), threading.get_ident()

    def fail_in_other_threads(_):
        barrier.wait()
        if threading.get_ident() != caller:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(fail_in_other_threads, range(3)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_starts_its_own_threads():
    assert len(set(list_thread_ids())) == 3
    child = multiprocessing.get_context("fork").Process(target=list_thread_ids)
    child.start()
    child.join()
    assert child.exitcode == 0
