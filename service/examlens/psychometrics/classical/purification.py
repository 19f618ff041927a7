"""Which items to keep out of DIF's matching score, because they are biased themselves."""

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats

MIN_ITEMS = 5  # with fewer, the median is not a reliable unbiased baseline
SUSPECT_DELTA, SUSPECT_Z = 0.5, 2.5


def find_suspect_items(delta: Floats, error: Floats, excluded_mask: Bools) -> Bools:
    """Return an item mask, from `delta` and its `error`: (groups, items), NaN where undefined.

    Biased items in the score shift the Δ of unbiased ones the other way. An item is therefore
    measured from the median of those still in the score, and not from 0. At least half stay.
    """
    distance = np.zeros(len(excluded_mask))
    # Keeps the familywise false positive rate constant in the number of focal groups.
    critical_z = np.sqrt(SUSPECT_Z**2 + 2 * np.log(max(len(delta), 1)))
    for group_delta, group_error in zip(delta, error, strict=True):
        valid_mask = ~np.isnan(group_delta)
        if valid_mask.sum() >= MIN_ITEMS and (valid_mask & ~excluded_mask).any():
            deviation = np.abs(group_delta - np.median(group_delta[valid_mask & ~excluded_mask]))
            is_outlier = (deviation > SUSPECT_DELTA) & (deviation > critical_z * group_error)
            distance = np.maximum(distance, np.where(is_outlier, deviation, 0))
    farthest = np.argsort(-distance, kind="stable")[: len(distance) // 2]
    suspect_mask: Bools = np.isin(np.arange(len(distance)), farthest) & (distance > 0)
    return suspect_mask
