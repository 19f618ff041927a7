"""The candidate and group reports of an in-process analysis, as files."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import batched, chain

import numpy as np

from examlens.analysis.data.attributes import MIN_GROUP_SIZE
from examlens.analysis.groups.aggregation import GroupedExam, build_group_table, compute_group_sums
from examlens.analysis.groups.rank_sizes import count_ranked_examinees
from examlens.analysis.pipeline.in_process import Analysis
from examlens.analysis.scoring.records import RecordBuilder
from examlens.core.errors import build_field_error, truncate
from examlens.exams.exam import Texts
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.report.printed import (
    MAX_PRINTED_REPORTS,
    ReportSource,
    Row,
    render_candidates,
    render_groups,
)

FILE_NAME_PATTERN = re.compile(r"(candidate|group)-reports(-[1-9][0-9]*)?\.html")

# By file name, iterators that render the file when they are consumed.
Files = dict[str, Iterator[bytes]]


def plan_candidate_report_files(analysis: Analysis, attribute: str | None = None) -> Files:
    """Plan a report per examinee, in input order, or sorted by `attribute` for distribution."""
    exam, result = analysis.exam, analysis.result
    ranking = result.summary.provenance.settings.ranking
    within = ranking.within if ranking else None
    attributes: dict[str, Texts] = {
        name: list(chain.from_iterable(exam.iter_attribute(name)))
        for name in (within, attribute)
        if name
    }
    ranks = (analysis.release if ranking else analysis.total)["rank"]
    ranked_counts = count_ranked_examinees(ranks, [attributes[within]] if within else None)
    order = list(range(analysis.examinee_count))
    if attribute:
        groups = attributes[attribute]
        order.sort(key=lambda index: (groups[index] is None, groups[index] or ""))
    marks = CodeMatrix.concatenate(list(exam.iter_marks(range(len(result.items)))))
    builder = RecordBuilder(exam.contents, exam.scheme, list(result.items))

    def iter_records(indices: Sequence[int]) -> Iterator[Row]:
        for index, examinee_marks in zip(
            indices, marks.take(np.array(indices)).to_dense().T, strict=True
        ):
            (scores,) = analysis.get_scores(index, index + 1).to_rows()
            values = {name: column[index] for name, column in attributes.items()}
            yield builder.build_record(scores, values, examinee_marks)

    source = _build_source(analysis)
    return _split_into_files(
        "candidate-reports",
        order,
        lambda indices: render_candidates(source, iter_records(indices), ranked_counts, attribute),
    )


def plan_group_report_files(analysis: Analysis, attribute: str) -> Files:
    """Plan a report per value of `attribute`."""
    exam = analysis.exam
    grouped = GroupedExam(exam, exam.scheme, analysis.result.items, analysis, attribute)
    table = build_group_table(grouped, compute_group_sums(grouped), MIN_GROUP_SIZE, separate=True)
    row_indices = [index for index, name in enumerate(table.names) if name is not None]
    if not row_indices:
        message = f"no examinee has a value of '{truncate(attribute)}'"
        raise build_field_error("group_reports", message)
    render = partial(render_groups, _build_source(analysis), attribute, table)
    return _split_into_files("group-reports", row_indices, render)


def _build_source(analysis: Analysis) -> ReportSource:
    date = datetime.now(UTC).date().isoformat()
    return ReportSource(None, date, analysis.result.summary, analysis.exam.scheme)


def _split_into_files(
    stem: str, indices: Sequence[int], render: Callable[[Sequence[int]], str]
) -> Files:
    """Split `indices` into files that a browser can print, numbered from the second."""

    def stream(batch: Sequence[int]) -> Iterator[bytes]:
        yield render(batch).encode()

    return {
        f"{stem}-{number}.html" if number > 1 else f"{stem}.html": stream(batch)
        for number, batch in enumerate(batched(indices, MAX_PRINTED_REPORTS, strict=False), 1)
    }
