"""A thread-safe LRU cache that is bounded by the memory of its values."""

import gc
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

_ENTRY_OVERHEAD_BYTES = 512  # approximate: the key, the version and the dictionary slot
_ARRAY_HEADER_BYTES = 128


class _Entry(NamedTuple):
    version: Hashable
    value: Any
    byte_count: int


def measure_bytes(root: object, shared_objects: Iterable[object] = ()) -> int:
    """Estimate the memory that `root` keeps alive, excluding code and `shared_objects`."""
    byte_count, pending, visited_ids = 0, [root], set(map(id, shared_objects))
    while pending:
        value = pending.pop()
        if id(value) in visited_ids or isinstance(value, (type, ModuleType, FunctionType)):
            continue
        visited_ids.add(id(value))
        if hasattr(type(value), "nbytes"):  # a NumPy or Arrow array
            byte_count += _ARRAY_HEADER_BYTES + value.nbytes  # type: ignore[attr-defined]
        else:
            byte_count += sys.getsizeof(value)
            pending += gc.get_referents(value)
            if isinstance(value, dict):  # `get_referents` omits string keys
                pending += value
    return byte_count


class ByteBoundedCache:
    """Values must not grow once loaded. `shared_objects` are not counted in any value's size.

    The cache does no authorization, and other processes cannot invalidate it. So a caller first
    runs the query that authorizes the request, which also returns the current `version`.
    """

    def __init__(self, max_bytes: int, shared_objects: Iterable[object] = ()) -> None:
        self.max_bytes, self.byte_count = max_bytes, 0
        self._shared_objects = self, *shared_objects
        self._entries = OrderedDict[Hashable, _Entry]()
        self._lock = threading.Lock()
        self._load_locks = WeakValueDictionary[Hashable, threading.Lock]()

    def get_or_load[T](self, key: Hashable, version: Hashable, load: Callable[[], T]) -> T:
        """Return the value of `key`, calling `load` if it is missing or has another `version`.

        Concurrent callers share one call of `load`. An exception is not cached, nor is a value
        that is larger than `max_bytes`.
        """
        if not (entry := self._find_entry(key, version)):
            with self._lock:
                load_lock = self._load_locks.setdefault(key, threading.Lock())
            with load_lock:
                entry = self._find_entry(key, version) or self._store_entry(key, version, load())
        value: T = entry.value
        return value

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.byte_count = 0

    def _find_entry(self, key: Hashable, version: Hashable) -> _Entry | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry and entry.version == version:
                self._entries.move_to_end(key)
                return entry
        return None

    def _store_entry(self, key: Hashable, version: Hashable, value: object) -> _Entry:
        byte_count = _ENTRY_OVERHEAD_BYTES + measure_bytes(value, self._shared_objects)
        entry = _Entry(version, value, byte_count)
        with self._lock:
            if replaced := self._entries.pop(key, None):
                self.byte_count -= replaced.byte_count
            if byte_count <= self.max_bytes:
                self._entries[key] = entry
                self.byte_count += byte_count
            while self.byte_count > self.max_bytes:
                self.byte_count -= self._entries.popitem(last=False)[1].byte_count
        return entry
