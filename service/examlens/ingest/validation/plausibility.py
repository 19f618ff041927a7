"""Detects misread files by comparing the marks with the key."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from examlens.core.errors import Fault
from examlens.exams.coding import needs_item_coding
from examlens.exams.marking import Marking
from examlens.exams.marks import EMPTY, parse_key, split_booklet_mark, split_symbols
from examlens.exams.scheme import Scheme
from examlens.exams.uploads.options import Options, Reading
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.ingest.parsed.raw_responses import RawResponses
from examlens.ingest.suggestions import UNANSWERED, suggest_codes, suggest_values
from examlens.psychometrics.data.arrays import Integers, count_true
from examlens.psychometrics.models.definitions import CORRECT, WRONG

_SIGNIFICANCE_LEVEL = 0.015  # threshold for the probability that a real choice is no item's key
# Minimum sample sizes, below which a pattern may be random.
_MIN_ANSWERS = 50
_MIN_EXAMINEES = 20
_MIN_ITEMS = 8
_MAX_POOL_PROPORTION = 0.6  # in an item pool, few examinees answer a larger proportion of items
# Without a penalty a blank gains nothing, so a median of _MAX_POOL_PROPORTION is evidence too,
# unless the longest tests exceed this proportion of the items.
_MAX_ADAPTIVE_PROPORTION = 0.9
_SAMPLE_SIZE = 2000  # examinees for each booklet


def check_inferred_choices(
    scheme: Scheme, marking: Marking, mark_counts: Integers, mark_dictionary: MarkDictionary
) -> Iterator[Fault]:
    """Yield faults for marks and keys that are inconsistent with the inferred choices."""
    keyed_indices = [
        item_index
        for item_index, item in enumerate(scheme.items)
        if item.choice_keys and not item.annulled
    ]
    keys = [
        {
            symbol
            for key in scheme.items[item_index].choice_keys
            for mark in parse_key(key)
            for symbol in split_symbols(mark)
        }
        for item_index in keyed_indices
    ]
    answer_counts = mark_counts[keyed_indices] * (marking.outcome[keyed_indices] >= WRONG)
    observed_marks = {
        marking.marks[keyed_indices[row]][code] for row, code in np.argwhere(answer_counts).tolist()
    }
    observed_symbols = {
        symbol for mark in observed_marks for symbol in split_symbols(split_booklet_mark(mark)[1])
    }
    choices = scheme.rules.choices
    unobserved_keys = [key for key in keys if not key & observed_symbols]
    if scheme.rules.codes.correct or not keys:
        return
    if answer_counts.sum() >= _MIN_ANSWERS and 4 * len(unobserved_keys) >= len(keys):
        message = (
            f"the keys include {', '.join(sorted(set().union(*unobserved_keys))[:10])}, yet the "
            f"sheets hold only {', '.join(sorted(observed_symbols)[:10])}. If the cells are "
            "already scored, drop the `key` column; if they are choices, list all of those "
            "in `choices`"
        )
        yield Fault(message=message, file="items", column="key", options=[{"choices": choices}])
    # Look for one or two codes that follow the last choice: a blank and a double mark.
    keyed_choices = set().union(*keys)
    trailing_choices = choices[len(keyed_choices) :]
    # Probability that one more real choice is no item's key, if keys are uniformly distributed.
    no_key_probability = (1 - 1 / (len(keyed_choices) + 1)) ** len(keys)
    is_significant = len(keyed_choices) > 1 and no_key_probability < _SIGNIFICANCE_LEVEL
    if is_significant and len(trailing_choices) <= 2 and keyed_choices.isdisjoint(trailing_choices):
        item_mark_locations = mark_dictionary.encoder.first_seen.items()
        first_seen = mark_dictionary.first_seen | {
            split_booklet_mark(mark)[1]: location
            for (item_index, mark), location in item_mark_locations
            if scheme.items[item_index].booklet_keys
        }
        for mark in (choice for choice in trailing_choices if choice in first_seen):
            message = (
                f"'{mark}' is the key of none of {len(keys)} items, as a real choice almost surely "
                "would be. If it stands for a blank, declare it in `codes` as blank; if it is a "
                "choice, list all of those in `choices`"
            )
            options = [*suggest_codes(mark, UNANSWERED), {"choices": choices}]
            yield first_seen[mark].model_copy(update={"message": message, "options": options})


def check_item_pool(
    responses: RawResponses, scheme: Scheme, mark_counts: Integers
) -> Iterator[Fault]:
    """Ask whether empty cells were presented, if no examinee answers nearly all of a section."""
    if any("" in marks for _, marks in scheme.rules.codes):
        return
    sample = responses.cells.take(
        slice(None, None, len(responses.ids) // _SAMPLE_SIZE + 1)
    ).to_dense()
    for items in scheme.get_section_indices().values():
        if len(items) < _MIN_ITEMS or not mark_counts[items, EMPTY].any():
            continue
        answered_counts = count_true(sample[items] > EMPTY, axis=0)
        cell_counts = count_true(sample[items] >= EMPTY, axis=0)[answered_counts > 0]
        answered_counts = answered_counts[answered_counts > 0]
        if len(answered_counts) < _MIN_EXAMINEES:
            continue
        median, highest = np.quantile(answered_counts / cell_counts, [0.5, 0.98])
        points = (scheme.items[index].get_points(scheme.rules.points) for index in items)
        has_penalty = any(wrong < blank for _, wrong, blank in points)
        if median <= _MAX_POOL_PROPORTION and highest <= (
            _MAX_POOL_PROPORTION if has_penalty else _MAX_ADAPTIVE_PROPORTION
        ):
            message = (
                f"examinees answer {answered_counts.min()} to {answered_counts.max()} of "
                f"{len(items)} items, as in an adaptive test or one drawn from a pool. If an "
                "empty cell was not presented, "
                'set `codes` to {"not_presented": [""]}; if it was left blank, to {"blank": [""]}'
            )
            options = suggest_codes("", ("not_presented", "blank"))
            yield Fault(message=message, file="responses", options=options)
            return


def check_booklet_positions(
    responses: RawResponses,
    marking: Marking,
    *,
    booklets: dict[str, list[int]] | None,
    options: Options,
    reading: Reading,
) -> Iterator[Fault]:
    """Yield a fault if columns assumed to be booklet positions fit the key better as items."""
    is_assumed = reading.layout == "wide" and not options.answers_by
    if (
        booklets
        and is_assumed
        and reading.answers_by == "position"
        and _compute_gain_by_item(responses, marking, booklets) > 0
    ):
        message = (
            "more answers are correct if the columns are items than if they are positions; set "
            "`answers_by` to `item`, or to `position` if they do follow each sheet's own order"
        )
        row = reading.responses.header_row
        yield Fault(
            message=message,
            file="responses",
            row=row,
            options=suggest_values("answers_by", ("item", "position")),
        )


def _compute_gain_by_item(
    responses: RawResponses, marking: Marking, booklets: dict[str, list[int]]
) -> int:
    """Return the gain in correct answers if columns are items, for items named 1, 2, …."""
    index_by_id = {item_id: item_index for item_index, item_id in enumerate(responses.item_ids)}
    column_items = [index_by_id.get(str(number + 1), -1) for number in range(len(index_by_id))]
    if -1 in column_items or not responses.booklet_attribute:
        return 0
    names = responses.attributes[responses.booklet_attribute].to_frame("name").with_row_index()
    sampled = names.filter(pl.col("name").is_in(list(booklets)))
    sampled = sampled.filter(pl.int_range(pl.len()).over("name") < _SAMPLE_SIZE)
    booklet = sampled["name"].cast(pl.Enum(list(booklets))).to_physical().to_numpy()
    cells = responses.cells.take(sampled["index"].to_numpy()).to_sparse().tocoo()
    placements = [
        (number, position, item)
        for number, order in enumerate(booklets.values())
        for position, item in enumerate(order)
    ]
    booklet_indices, positions, items = np.array(placements).T
    # Shape (booklets, items): the item whose id names the column that was read as this item.
    column_item = csr_array((np.array(column_items)[positions], (booklet_indices, items)))
    if not cells.nnz:
        return 0
    alternative_items = column_item[booklet[cells.col], cells.row]
    # An item-specific code has no meaning on another item.
    has_shared_marks = np.array([not needs_item_coding(item) for item in marking.items])
    compared = has_shared_marks[cells.row] & has_shared_marks[alternative_items]
    correct = marking.outcome == CORRECT
    by_item = correct[alternative_items, cells.data]
    by_position = correct[cells.row, cells.data]
    return int(by_item[compared].sum()) - int(by_position[compared].sum())
