"""Which of a bank's items an equated job fixes, and the history that it tests them against."""

from dataclasses import replace

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.linking.drift import Anchors
from examlens.psychometrics.linking.equating import MIN_ANCHORS, MIN_EXAMINEES_FOR_SD
from examlens.psychometrics.linking.trend import Trends
from examlens.schemas.calibration import BankAnchor, BankReference, DriftTrend

_MIN_PRECISION_PROPORTION = 0.5  # of all anchors', for the well-known ones to be used alone


def add_bank_history(
    anchors: Anchors,
    bank: BankReference,
    item_ids: list[str],
    presented_counts: Integers,
    *,
    fixes_all: bool,
) -> Anchors:
    states = [bank.items.get(item_id) or BankAnchor(status="active") for item_id in item_ids]
    time = bank.sitting_count + 1
    trends = (state.trend or DriftTrend.create_at(time) for state in states)
    columns = np.array(
        [
            (
                trend.score,
                trend.information,
                time - trend.mean_time,
                time - trend.first_time,
                trend.mean_absolute_z,
            )
            for trend in trends
        ],
        dtype=float,
    )
    anchors = replace(anchors, trends=Trends(*columns.T))
    if fixes_all:
        return anchors
    confirmed_mask = np.array([state.is_confirmed for state in states])
    return replace(anchors, fixable_mask=_select_fixable(anchors, confirmed_mask, presented_counts))


def _select_fixable(anchors: Anchors, confirmed_mask: Bools, presented_counts: Integers) -> Bools:
    """Prefer confirmed items from large samples. The others are still tested for drift."""
    mask: Bools = anchors.parameters.active_mask[-1]
    # A small sample would estimate an item worse than the bank does, even after drift.
    trusted_mask = mask & (confirmed_mask | (presented_counts < MIN_EXAMINEES_FOR_SD))
    if trusted_mask.sum() >= MIN_ANCHORS:
        mask = trusted_mask
    sample_sizes = anchors.examinee_count[-1]
    large_mask: Bools = mask & (sample_sizes >= presented_counts.clip(max=MIN_EXAMINEES_FOR_SD))
    precisions = 1 / (1 / sample_sizes + 1 / presented_counts.clip(1))
    is_sufficient = (
        large_mask.sum() >= MIN_ANCHORS
        and precisions[large_mask].sum() >= _MIN_PRECISION_PROPORTION * precisions[mask].sum()
    )
    return large_mask if is_sufficient else mask
