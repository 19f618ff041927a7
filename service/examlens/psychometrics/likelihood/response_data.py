"""A section's responses, partitioned into blocks of examinees who were presented the same items.

Blocks are sized to stay in the processor's cache.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.data.code_matrix import MAX_SPARSE_DENSITY, CodeMatrix, DenseCodeMatrix
from examlens.psychometrics.data.threads import map_in_threads
from examlens.psychometrics.likelihood.blocks import Block, DenseBlock, SparseBlock
from examlens.psychometrics.likelihood.complete_form import CompleteForm, iter_complete_forms
from examlens.psychometrics.likelihood.ordering import (
    gather_examinees,
    group_by_form,
    sort_by_content,
)
from examlens.psychometrics.models.definitions import (
    BLANK,
    CORRECT,
    Node,
)
from examlens.psychometrics.models.layout import NodeSet
from examlens.psychometrics.models.trait_tables import ALL

BLOCK_CELLS = 450_000
SPARSE_BLOCK_EXAMINEES = 4096
MIN_THREADED_BLOCK_CELLS = 40_000  # on average; a smaller block holds the GIL most of the time


@dataclass(frozen=True)
class ResponseData:
    """Examinees who were presented nothing are in no block."""

    codes: CodeMatrix
    blocks: list[Block]
    weights: Floats | None  # (examinees,): 1 on average over those in the blocks
    groups: Integers | None  # (examinees,): the population index
    max_item_count: int  # the maximum over examinees of the number of items presented

    @classmethod
    def from_responses(
        cls,
        responses: CodeMatrix | Integers,
        weights: Floats | None = None,
        groups: Integers | None = None,
        *,
        keep_order: bool = False,
    ) -> ResponseData:
        """Build blocks ordered by content, so that no sum depends on the order of the rows.

        `keep_order` saves that sort, if the order is already such or nothing is summed or sampled.
        """
        cells = responses if isinstance(responses, CodeMatrix) else DenseCodeMatrix(responses)
        lengths = cells.count_by_examinee(low=BLANK)  # the items presented, blank or answered
        order: Integers = np.flatnonzero(lengths > 0)
        if weights is not None:
            weights = weights * len(order) / (weights[order].sum() or 1)
        if not keep_order:
            order = sort_by_content(cells, order, weights)
        blocks: list[Block] = []
        is_complete = bool((lengths == cells.shape[0]).all())
        for members in group_by_form(cells, order, lengths, groups):
            group = 0 if groups is None else int(groups[members[0]])
            blocks += _iter_blocks(cells, members, group, weights, is_complete=is_complete)
        return cls(cells, blocks, weights, groups, int(lengths.max(initial=0)))

    @property
    def shape(self) -> tuple[int, int]:
        """Of the section: (items, examinees)."""
        return self.codes.shape

    @cached_property
    def order(self) -> Integers:
        """The examinee indices of all blocks, concatenated."""
        return np.concatenate([np.zeros(0, np.intp), *(block.examinees for block in self.blocks)])

    @property
    def size(self) -> int:
        return len(self.order)

    @cached_property
    def _merged_blocks(self) -> list[Block | CompleteForm]:
        return list(iter_complete_forms(self.blocks))

    def merge_blocks(self, can_merge: Callable[[CompleteForm], bool]) -> list[Block | CompleteForm]:
        """Return the blocks in order, with each complete form that `can_merge` as one part."""
        parts: list[Block | CompleteForm] = []
        for part in self._merged_blocks:
            parts += (
                part.blocks if isinstance(part, CompleteForm) and not can_merge(part) else [part]
            )
        return parts

    def map_parts[T, R](self, function: Callable[[T], R], parts: Sequence[T]) -> Iterator[R]:
        """Apply `function` to this data's `parts` in order, on idle cores if they are large."""
        is_large = self.size * self.max_item_count >= MIN_THREADED_BLOCK_CELLS * len(parts)
        return map_in_threads(function, parts) if is_large else map(function, parts)

    @cached_property
    def response_counts(self) -> Integers:
        """(items, response codes): how many examinees gave each."""
        highest = max((int(block.responses.max()) for block in self.blocks), default=0)
        return self.codes.count_codes(max(highest, CORRECT) + 1)

    @cached_property
    def presented_counts(self) -> Integers:
        """(items,): the number of examinees who were presented each item."""
        presented: Integers = self.response_counts[:, BLANK:].sum(axis=1)
        return presented

    @cached_property
    def weighted_response_counts(self) -> Floats:
        if self.weights is None:
            return self.response_counts.astype(float)
        one_group = np.zeros(self.shape[1], dtype=np.intp)
        table = self.codes.count_by_group(
            self.response_counts.shape[1], one_group, groups=1, weights=self.weights
        )
        return table.squeeze(axis=2)

    def count_categories(self, node: Node, steps: int) -> Floats:
        """Sum the examinees' weights in each category of `node`: (items, steps + 1)."""
        responses = np.arange(self.response_counts.shape[1])
        member = node.is_administered(responses)[:, None] & (
            node.to_categories(responses)[:, None] == np.arange(steps + 1)
        )
        return np.asarray(self.weighted_response_counts @ member)

    def count_set_categories(self, node: Node, nodes: NodeSet) -> Floats:
        key = node, nodes.family.steps
        if key not in self._category_counts:  # each iteration needs them
            self._category_counts[key] = self.count_categories(*key)
        return self._category_counts[key][nodes.items]

    @cached_property
    def _category_counts(self) -> dict[tuple[Node, int], Floats]:
        return {}

    def take(self, examinees: Integers) -> ResponseData:
        return self._build_subset(self.codes.take(examinees), examinees, keep_order=False)

    def subsample(self, stride: int) -> ResponseData:
        """Take a systematic sample of one in `stride` examinees."""
        if stride <= 1 or not self.blocks:
            return self
        examinees, rows = self.order[::stride], [block.responses for block in self.blocks]
        if all(isinstance(block, DenseBlock) and block.items is ALL for block in self.blocks):
            # Reading the blocks in order is several times faster than random access.
            starts = accumulate((len(block.examinees) for block in self.blocks), initial=0)
            parts = [
                codes[:, -start % stride :: stride]
                for codes, start in zip(rows, starts, strict=False)
            ]
            return self._build_subset(DenseCodeMatrix(np.hstack(parts)), examinees, keep_order=True)
        return self._build_subset(self.codes.take(examinees), examinees, keep_order=True)

    def _build_subset(
        self, codes: CodeMatrix, examinees: Integers, *, keep_order: bool
    ) -> ResponseData:
        weights = None if self.weights is None else self.weights[examinees]
        groups = None if self.groups is None else self.groups[examinees]
        return ResponseData.from_responses(codes, weights, groups, keep_order=keep_order)


def _iter_blocks(
    cells: CodeMatrix, members: Integers, group: int, weights: Floats | None, *, is_complete: bool
) -> Iterator[Block]:
    """If `is_complete`, every examinee was presented every item."""
    # Gathered in one call, so that each item's row is fetched into the cache only once.
    member_cells = gather_examinees(cells, members)
    used_item_count = cells.shape[0] if is_complete else _count_used_items(member_cells)
    min_dense_count = MAX_SPARSE_DENSITY * used_item_count * len(members)
    is_sparse = not is_complete and member_cells.nonzero_count < min_dense_count
    # The posterior takes about as much cache as forty items.
    size = SPARSE_BLOCK_EXAMINEES if is_sparse else max(BLOCK_CELLS // (used_item_count + 40), 256)
    # An even count balances two threads.
    block_count = 1 if len(members) <= size else 2 * math.ceil(len(members) / size / 2)
    ends = np.linspace(0, len(members), block_count + 1).astype(int)
    for part in starmap(slice, pairwise(ends)):
        examinees = members[part]
        block_weights = None if weights is None else weights[examinees]
        if is_sparse:
            yield SparseBlock(examinees, group, block_weights, member_cells.take(part))
        else:
            yield DenseBlock.from_codes(
                member_cells.take(part).to_dense(), examinees, group, block_weights
            )


def _count_used_items(cells: CodeMatrix) -> int:
    if isinstance(cells, DenseCodeMatrix):
        return int(np.count_nonzero(cells.codes.max(axis=1)))
    return int(np.count_nonzero(np.bincount(cells.to_sparse().indices)))
