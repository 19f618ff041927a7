"""Consecutive blocks whose examinees were all presented the same items, with packed categories."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import groupby, pairwise

import numpy as np

from examlens.psychometrics.data.arrays import Bytes, Floats, Integers
from examlens.psychometrics.likelihood.blocks import Block, DenseBlock, multiply
from examlens.psychometrics.models.definitions import WRONG, Node

MAX_FORM_EXAMINEES = 2**17  # a larger form is split, so that its vectors stay in the cache
_BYTE_VALUES = 256
_CACHED_PRODUCT_CELLS = 60_000


@cache
def _build_digit_tables(base: int) -> tuple[Floats, Floats]:
    """Build each byte's digits, (bytes, digits), and their indicators, (bytes, digits × base)."""
    digit_count = max(n for n in range(1, 9) if base**n <= _BYTE_VALUES)
    digits = np.arange(_BYTE_VALUES)[:, None] // base ** np.arange(digit_count) % base
    indicators = digits[..., None] == np.arange(base)
    return digits.astype(float), indicators.reshape(_BYTE_VALUES, -1).astype(float)


class PackedCategories:
    """Categories as the digits of bytes, so that one table look-up covers several items."""

    def __init__(self, categories: Sequence[Bytes], category_count: int) -> None:
        """Pack each block's `categories`, (items, examinees), which are below `category_count`."""
        self._item_count, self.category_count = len(categories[0]), category_count
        self._digits, self._indicators = _build_digit_tables(category_count)
        self._bytes: Bytes = np.hstack([self._pack(block) for block in categories])

    @property
    def byte_count(self) -> int:
        """For each examinee."""
        return len(self._bytes)

    def tabulate(self, table: Floats) -> Floats:
        """Sum `table`, (items, category_count, ...), by each byte's value: (bytes, 256, ...)."""
        padded = np.zeros((self.byte_count * self._digits.shape[1], *table.shape[1:]))
        padded[: self._item_count] = table
        sums = self._indicators @ padded.reshape(self.byte_count, self._indicators.shape[1], -1)
        return np.asarray(sums.reshape(self.byte_count, _BYTE_VALUES, *table.shape[2:]))

    def sum_by_examinee(self, table: Floats) -> Floats:
        """Sum each examinee's entries in `table`, (items, category_count)."""
        sums = np.zeros(self._bytes.shape[1])
        for byte_table, row in zip(self.tabulate(table), self._bytes, strict=True):
            sums += byte_table.take(row)
        return sums

    def sum_products(self, byte_tables: Floats, weights: Floats) -> Floats:
        """Multiply each examinee's rows of `byte_tables`, (bytes, 256, points), and sum the product
        with each row of `weights`, (rows, points). The result is (rows, examinees)."""
        sums = np.empty((len(weights), self._bytes.shape[1]))
        step = max(_CACHED_PRODUCT_CELLS // weights.shape[1], 256)
        for start in range(0, sums.shape[1], step):
            first, *others = self._bytes[:, start : start + step]
            products = byte_tables[0].take(first, axis=0)
            for byte_table, row in zip(byte_tables[1:], others, strict=True):
                products *= byte_table.take(row, axis=0)
            sums[:, start : start + step] = (products @ weights.T).T
        return sums

    def sum_by_item(self, values: Floats) -> Floats:
        """Compute the product of the categories, (items, examinees), and the vector `values`."""
        by_byte = np.array([np.bincount(row, values, _BYTE_VALUES) for row in self._bytes])
        sums: Floats = (by_byte @ self._digits).ravel()[: self._item_count]
        return sums

    def sum_by_key(self, keys: Integers, values: Floats) -> Floats:
        """Compute (keys, rows, items): `sum_by_item` of each row of `values`, for each key.

        Each sum is in single precision.
        """
        key_count = int(keys.max()) + 1
        order = np.argsort(keys.astype(np.min_scalar_type(key_count)), kind="stable")
        sorted_bytes = self._bytes.take(order, axis=1)
        sorted_values = values.astype(np.float32).take(order, axis=1)
        digits = self._digits.astype(np.float32)
        sums = np.zeros((key_count, len(values), len(self._bytes) * digits.shape[1]))
        for key, (start, stop) in enumerate(pairwise([0, *np.bincount(keys).cumsum().tolist()])):
            if start < stop:
                categories = digits.take(sorted_bytes[:, start:stop].T, axis=0)
                sums[key] = multiply(
                    sorted_values[:, start:stop], categories.reshape(stop - start, -1)
                )
        return sums[..., : self._item_count]

    def _pack(self, categories: Bytes) -> Bytes:
        digit_count = self._digits.shape[1]
        packed = categories[::digit_count].copy()
        for digit in range(1, digit_count):
            rows = categories[digit::digit_count]
            packed[: len(rows)] += rows * np.uint8(self.category_count**digit)
        return packed


class CompleteForm:
    """Its attributes are those of a `Block`, for the concatenation of `blocks`."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks, self.group, self.items = blocks, blocks[0].group, blocks[0].items
        self._packed_by_node: dict[Node, PackedCategories] = {}

    @cached_property
    def examinees(self) -> Integers:
        return np.concatenate([block.examinees for block in self.blocks])

    @cached_property
    def weights(self) -> Floats | None:
        weights = [block.weights for block in self.blocks if block.weights is not None]
        return np.concatenate(weights) if weights else None

    def pack_categories(self, node: Node) -> PackedCategories:
        """Unless `node` is always administered, 0 is "not administered", and k + 1 category k."""
        if node not in self._packed_by_node:
            is_binary = all(block.responses.max() <= node.first_step for block in self.blocks)
            to_categories = node.is_success if is_binary else node.to_categories  # which is slower
            categories = [to_categories(block.responses).view(np.uint8) for block in self.blocks]
            if not node.is_always_administered:
                for digits, block in zip(categories, self.blocks, strict=True):
                    digits += node.is_administered(block.responses).view(np.uint8)
            highest = max(1, *(int(block.max()) for block in categories))
            self._packed_by_node[node] = PackedCategories(categories, highest + 1)
        return self._packed_by_node[node]

    def build_lowest_block(self, examinee_count: int) -> DenseBlock:
        """Build a block of this form whose examinees answer every item wrongly."""
        first = self.blocks[0].as_dense()
        codes = np.full((len(first.codes), examinee_count), WRONG, dtype=np.uint8)
        return DenseBlock(
            np.arange(examinee_count), self.group, None, self.items, codes, True, first.item_count
        )

    def split_by_block(self, values: Floats) -> list[Floats]:
        """Split `values`, whose last axis is the examinees, into one array for each block."""
        stops = np.cumsum([len(block.examinees) for block in self.blocks])
        return np.split(values, stops[:-1], axis=-1)


def iter_complete_forms(blocks: Sequence[Block]) -> Iterator[Block | CompleteForm]:
    """Yield `blocks` in order, with each run of complete ones merged into forms."""
    for key, members in groupby(blocks, _get_form_key):
        run = list(members)
        if key is None:
            yield from run
            continue
        form_count = -(-sum(len(block.examinees) for block in run) // MAX_FORM_EXAMINEES)
        boundaries = np.unique(np.linspace(0, len(run), form_count + 1).astype(int))
        yield from (CompleteForm(run[start:stop]) for start, stop in pairwise(boundaries))


def _get_form_key(block: Block) -> tuple[int, bytes] | None:
    is_complete = isinstance(block, DenseBlock) and block.is_complete
    return (block.group, block.row_items.tobytes()) if is_complete else None
