"""Chunks of ratings. Each lists its own raters, so it can be read and rewritten alone."""

import numpy as np

from examlens.exams.ratings import RatingTable
from examlens.psychometrics.raters.ratings import Ratings
from examlens.storage.codecs.arrow import read_chunk, write_chunk


def encode_ratings(table: RatingTable) -> bytes:
    """The examinee indices must be relative to the chunk."""
    ratings = table.ratings
    columns = {
        "examinee": ratings.examinees.astype(np.uint16),
        "item": ratings.items.astype(np.uint16),
        "rater": ratings.raters.astype(np.int32),
        "score": ratings.values.astype(np.float64),
    }
    return write_chunk(columns, rater_ids=table.rater_ids)


def decode_ratings(data: bytes) -> RatingTable:
    batch, notes = read_chunk(data)
    examinees, items, raters = (
        batch[name].to_numpy().astype(np.int32) for name in ("examinee", "item", "rater")
    )
    rater_ids = notes["rater_ids"]
    ratings = Ratings(examinees, items, raters, batch["score"].to_numpy(), len(rater_ids))
    return RatingTable(ratings, rater_ids)
