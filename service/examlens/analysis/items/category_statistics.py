"""The statistics of the categories of items with partial credit."""

from dataclasses import dataclass

import numpy as np

from examlens.analysis.data.answers import SectionAnswers
from examlens.core.documents import to_finite
from examlens.exams.answer_pooling import PooledMark
from examlens.exams.categories import MAX_CATEGORIES, MIN_EXAMINEES
from examlens.exams.marking import Marking
from examlens.psychometrics.classical.item_statistics import Bands, RestMoments
from examlens.psychometrics.classical.level_table import LevelTable
from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide
from examlens.psychometrics.models.definitions import BLANK
from examlens.schemas.results.items import Category

_MAX_LABEL_MARKS = 6


@dataclass(frozen=True)
class ItemCategories:
    categories: list[Category]
    note: str | None


def describe_categories(
    answers: SectionAnswers, table: LevelTable, moments: RestMoments, bands: Bands
) -> list[ItemCategories]:
    row_counts = table.sum_by_row(table.examinees)
    results = []
    for item, categories in enumerate(answers.categories):
        if categories is None or not row_counts[rows := table.get_item_rows(item)].any():
            results.append(ItemCategories([], None))
            continue
        rows = rows[row_counts[rows] > 0]
        category = categories.categorize(table.credit[rows])
        # (categories, rows). If all marks are equal, one category is empty and omitted.
        membership = np.unique(category)[:, None] == category
        counts = membership @ row_counts[rows]
        band_counts = membership @ bands.counts[rows]
        credits = membership @ (row_counts[rows] * table.credit[rows]) / counts
        levels = safe_divide(membership @ moments.total[rows], membership @ moments.n[rows]).round(
            9
        )
        band_totals = np.broadcast_to(band_counts.sum(axis=0), band_counts.shape)
        traces = bands.compute_traces(np.full(len(band_counts), item), band_counts, band_totals)
        documents = [
            Category(
                marks=_format_label(answers.marking, item, table.mark[rows[row_mask]]),
                mean_credit=credits[category_index].round(9),
                count=int(counts[category_index]),
                share=counts[category_index] / counts.sum(),
                mean_rest_level=to_finite(levels[category_index]),
                trace=traces[category_index],
            )
            for category_index, row_mask in enumerate(membership)
        ]
        results.append(ItemCategories(documents, _format_note(table.credit[rows], len(documents))))
    return results


def _format_label(marking: Marking, item: int, codes: Integers) -> str:
    is_blank = marking.outcome[item, codes] == BLANK
    codes = codes[~is_blank]
    if (max_score := marking.items[item].max_score) and len(codes):
        scores = marking.credit[item, codes] * max_score
        names = ["–".join(dict.fromkeys(f"{end:g}" for end in (scores.min(), scores.max())))]
    elif len(codes) > _MAX_LABEL_MARKS:
        marks = (marking.marks[item][code] for code in codes.tolist())
        count = sum(mark.answer_count if isinstance(mark, PooledMark) else 1 for mark in marks)
        names = [f"{count:,} different answers"]
    else:
        names = sorted(marking.marks[item][code] for code in codes.tolist())
    return ", ".join([*names, "blank"] if is_blank.any() else names)


def _format_note(credit: Floats, category_count: int) -> str:
    distinct_count = len(np.unique(credit.round(9)))
    if distinct_count == category_count:
        return "Each amount of credit that was given is a category of its own."
    method = f"each with under {MIN_EXAMINEES} examinees was merged with a neighbour"
    if distinct_count > MAX_CATEGORIES:
        method = f"they were rounded to tenths of the full marks, and {method}"
    return (
        f"The {distinct_count:,} different marks make {category_count} categories: {method}. "
        "Points stay exact."
    )
