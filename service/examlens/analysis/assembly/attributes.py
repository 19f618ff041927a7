"""The values of an item that a request can refer to, and how they are compared."""

import math
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from examlens.core.errors import build_field_error, truncate
from examlens.schemas.assembly import ItemPool, PoolItem

# How R, pandas and spreadsheets write a missing value, after `normalize_value`.
MISSING_VALUES = frozenset({"", "na", "nan", "n/a", "#n/a", "null", "none", "-", "."})

type AttributeReader = Callable[[PoolItem], list[str]]


@lru_cache(maxsize=1 << 16)
def normalize_value(value: str) -> str:
    """Ignore case and spacing, and read `1.0` as `1`. `1.10` stays distinct from `1.1`."""
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    return re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", text)


def _normalize_name(name: str) -> str:
    return re.sub(r"[ _-]+", "_", normalize_value(name))


def parse_number(value: str, item: PoolItem, field: str) -> float:
    """NaN, which is in no range, for a missing value."""
    if value in MISSING_VALUES:
        return math.nan
    try:
        return float(value.replace("−", "-").replace(",", "."))
    except ValueError:
        message = f"a range needs numbers, but item '{item.item_id}' has '{truncate(value)}'"
        raise build_field_error(field, message) from None


class AttributeReaders:
    """Looks up, by name, a function that gives an item's normalized values."""

    def __init__(self, pool: ItemPool) -> None:
        fields: dict[str, Callable[[PoolItem], object]] = {
            "item_id": lambda item: item.item_id,
            "type": lambda item: item.kind,
            "key": lambda item: item.key,
            "status": lambda item: item.status,
            "exposure": lambda item: item.exposure,
            "points": lambda item: item.get_points(pool.points)[0],
            "a": lambda item: item.proficiency and item.proficiency.a,
            "b": lambda item: item.proficiency and item.proficiency.b,
            "c": lambda item: item.proficiency and item.proficiency.c,
            "topics": lambda item: item.topics,
            "topic": lambda item: item.topics,
        }
        spellings: dict[str, list[str]] = {}
        for name in dict.fromkeys(name for item in pool.items for name in item.attributes):
            spellings.setdefault(_normalize_name(name), []).append(name)
        self._fields = fields | {
            name: self._build_getter(names) for name, names in spellings.items()
        }

    @staticmethod
    def _build_getter(names: list[str]) -> Callable[[PoolItem], object]:
        return lambda item: [item.attributes[name] for name in names if name in item.attributes]

    def get_reader(self, name: str, field: str) -> AttributeReader:
        if not (get_field := self._fields.get(_normalize_name(name))):
            message = f"no item has the attribute '{name}'; use one of {', '.join(self._fields)}"
            raise build_field_error(field, message)

        def read_values(item: PoolItem) -> list[str]:
            value = get_field(item)
            values = value if isinstance(value, list) else [value]
            return [normalize_value(str(entry)) for entry in values if entry is not None]

        return read_values
