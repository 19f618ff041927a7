"""Scores and item reports as CSV and Parquet."""

import io
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from examlens.analysis.data.columns import get_section_columns, get_topic_column
from examlens.analysis.data.scores import (
    COMPOSITE,
    COUNTS,
    IMPORT,
    RAW_CUT,
    TOPIC,
    Scores,
    get_present_mask,
)
from examlens.analysis.scoring.rows import ScoreBatch, ScoreSource
from examlens.core.errors import ConflictError
from examlens.exams.exam import CHUNK_SIZE, Texts
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.score_table import ScoreRow, ScoreTable

_BATCH_SIZE = 32 * CHUNK_SIZE
_FORMULA_PATTERN = r"^([=+\-@\t\r])"


# Returns the attribute columns of the examinees in [start, stop).
AttributeLoader = Callable[[int, int], Mapping[str, Texts]]


def stream_score_csv(
    source: ScoreSource, attributes: AttributeLoader | None = None
) -> Iterator[bytes]:
    for index, frame in enumerate(iter_score_frames(source, attributes)):
        yield render_spreadsheet_csv(frame, header=index == 0)


def write_score_parquet(
    source: ScoreSource, file: IO[bytes], attributes: AttributeLoader | None = None
) -> None:
    schema = _build_score_frame(source, attributes, 0, 1).schema
    frames = register_io_source(lambda *_: iter_score_frames(source, attributes), schema=schema)
    try:
        frames.sink_parquet(file, compression="lz4", row_group_size=_BATCH_SIZE, statistics=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        # Polars gives the cause of a failed write, such as a full disk, only in its message.
        if match := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(match[1]), os.strerror(int(match[1]))) from error
        raise


def render_item_csv(items: Sequence[ItemReport]) -> bytes:
    return render_spreadsheet_csv(build_item_frame(items), header=True)


def build_item_frame(items: Sequence[ItemReport]) -> pl.DataFrame:
    columns = {
        name: [_get_nested_attribute(item, path) for item in items]
        for name, path in _ITEM_COLUMNS.items()
    }
    columns["flags"] = [" ".join(flag.code for flag in item.flags) for item in items]
    for name, path in _TRAILING_ITEM_COLUMNS.items():
        columns[name] = [_join_list(_get_nested_attribute(item, path)) for item in items]
    for name, get_values in _SUMMARY_COLUMNS.items():
        columns[name] = [_join_list(get_values(item)) for item in items]
    return pl.DataFrame(columns | _build_step_columns(items), strict=False)


def render_score_table_csv(tables: Sequence[ScoreTable]) -> bytes:
    rows = [(table, row) for table in tables for row in table.rows]
    columns = {name: [getattr(table, name) for table, _ in rows] for name in ("section", "form")}
    columns |= {name: [getattr(row, name) for _, row in rows] for name in ScoreRow.model_fields}
    for name in ("exact", "form_count"):
        columns[name] = [getattr(table, name) for table, _ in rows]
    return render_spreadsheet_csv(pl.DataFrame(columns), header=True)


def _build_step_columns(items: Sequence[ItemReport]) -> dict[str, list[Any]]:
    """Build one column per step: in a joined cell, a leading minus would parse as a formula."""
    names = {"b_steps": "b_step_{}", "b_steps_se": "b_step_{}_se", "step_credits": "step_{}_credit"}
    steps = {
        field: [
            _get_nested_attribute(item, f"parameters.proficiency.{field}") or [] for item in items
        ]
        for field in names
    }
    return {
        f"proficiency_{name.format(step + 1)}": [
            item_steps[step] if step < len(item_steps) else None for item_steps in steps[field]
        ]
        for step in range(max(map(len, steps["b_steps"]), default=0))
        for field, name in names.items()
    }


def _join_list(value: Any) -> Any:
    """Join a list into one cell with `|` separators; return any other value unchanged."""
    if not isinstance(value, list):
        return value
    return "|".join("" if entry is None else str(entry) for entry in value) or None


def _make_category_getter(name: str) -> Callable[[ItemReport], list[Any]]:
    return lambda item: [
        getattr(category, name)
        for category in _get_nested_attribute(item, "statistics.categories") or []
    ]


def _format_common_answers(item: ItemReport) -> list[str]:
    if not item.statistics or item.statistics.other_answers_share is None:
        return []
    return [f"{choice.mark} ({choice.count})" for choice in item.statistics.choices if choice.mark]


_ITEM_COLUMNS = {
    **{name: name for name in ("item_id", "section", "key", "annulled", "verdict")},
    **{name: f"counts.{name}" for name in (*COUNTS, "not_presented")},
    "wrong_among_not_correct": "wrong_among_not_correct",
    **{
        name: f"statistics.{name}"
        for name in ("share_correct", "item_rest_correlation", "discrimination")
    },
    **{
        f"{trait}_{name}": f"parameters.{trait}.{name}"
        for trait, names in (("propensity", "ab"), ("proficiency", "abc"))
        for letter in names
        for name in (letter, f"{letter}_se")
    },
    **{f"{trait}_rmsd": f"fit.rmsd.{trait}" for trait in ("propensity", "proficiency")},
    **{f"{kind}_{n}": f"fit.{kind}.{n}" for kind in ("observed", "expected") for n in COUNTS},
    **{name: f"fit.{name}" for name in ("chi2", "p_value")},
    **{
        f"profile_{name}": f"profiles.conditional.{name}"
        for name in (
            "difficulty",
            "lower",
            "upper",
            "width",
            "rise",
            "complexity",
            "ideal_distance",
        )
    },
}
# These follow `flags`, to keep the column indices stable for positional readers.
_TRAILING_ITEM_COLUMNS = {
    **{name: name for name in ("pretest", "type", "max_score", "topics")},
    **{name: f"statistics.{name}" for name in ("credit_sd", "other_answers_share")},
}
_SUMMARY_COLUMNS: dict[str, Callable[[ItemReport], list[Any]]] = {
    **{
        f"category_{name}": _make_category_getter(name)
        for name in ("marks", "count", "mean_rest_level")
    },
    "common_answers": _format_common_answers,
    "booklet_keys": lambda item: [f"{name}: {key}" for name, key in item.booklet_keys.items()],
}


def _get_nested_attribute(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = getattr(value, name, None)
    return value


def iter_score_frames(
    source: ScoreSource, attributes: AttributeLoader | None
) -> Iterator[pl.DataFrame]:
    for start in range(0, source.examinee_count, _BATCH_SIZE):
        yield _build_score_frame(
            source, attributes, start, min(start + _BATCH_SIZE, source.examinee_count)
        )


def _build_score_frame(
    source: ScoreSource, attributes: AttributeLoader | None, start: int, stop: int
) -> pl.DataFrame:
    batch = source.get_scores(start, stop)
    columns = [
        pl.Series(values=batch.examinee_ids, dtype=pl.String).alias("examinee_id"),
        pl.Series("absent", ~get_present_mask(batch.total)),
        *(_build_column(batch.exam_scores, name).alias(name) for name in batch.exam_scores),
    ]
    for section, scores in batch.sections.items():
        names = get_section_columns(section, batch.cut_scores[section])
        columns += [_build_column(scores, name).alias(column_name) for column_name, name in names]
    columns += _iter_grading_columns(batch)
    used_names = {column.name for column in columns}
    for name, values in (attributes(start, stop) if attributes else {}).items():
        column = pl.Series(f"attribute_{name}" if name in used_names else name, values, pl.String)
        columns.append(column if batch.kept_indices is None else column.gather(batch.kept_indices))
    if len({column.name for column in columns}) < len(columns):
        raise ConflictError("Two score columns have the same name; request the scores as JSON.")
    return pl.DataFrame(columns)


def _iter_grading_columns(batch: ScoreBatch) -> Iterator[pl.Series]:
    for name in batch.rules.composites:
        yield _build_column(batch.release, COMPOSITE + name).alias(name)
    if batch.rules.grades:
        yield pl.Series("grade", batch.rules.grades.names).gather(
            _build_column(batch.release, "grade").cast(pl.UInt32)
        )
    if batch.rules.pass_rule:
        for section in batch.rules.pass_rule.cuts:
            yield _build_column(batch.sections[section], RAW_CUT).alias(f"{section}_{RAW_CUT}")
        yield _build_column(batch.release, "passed").cast(pl.Boolean).alias("passed")
    for name in batch.total:
        if name.startswith(TOPIC):
            yield _build_column(batch.total, name).alias(get_topic_column(name.removeprefix(TOPIC)))
        elif name.startswith(IMPORT):
            yield _build_column(batch.total, name).alias(name.removeprefix(IMPORT))


def _build_column(scores: Scores, name: str) -> pl.Series:
    if name not in scores:
        return pl.Series(dtype=pl.Float64).extend_constant(None, len(scores["score"]))
    values = np.ascontiguousarray(scores[name])
    if name in (*COUNTS, "rank"):
        column = pl.Series(values.astype(np.int32, copy=False))
        has_unranked = name == "rank" and not values.all()
        return column.replace(0, None) if has_unranked else column
    # Without NaN, Polars can share the array's memory.
    return pl.Series(values, nan_to_null=bool(np.isnan(values).any()))


def render_spreadsheet_csv(frame: pl.DataFrame, *, header: bool) -> bytes:
    """Render `frame` as CSV, prefixing a quote to text that a spreadsheet would evaluate."""
    frame = pl.DataFrame(
        [_escape_formulas(column) if column.dtype == pl.String else column for column in frame]
    )
    frame.columns = _escape_formulas(pl.Series(frame.columns)).to_list()
    buffer = io.BytesIO()
    frame.write_csv(buffer, include_header=header)
    return buffer.getvalue()


def _escape_formulas(texts: pl.Series) -> pl.Series:
    return (
        texts.str.replace(_FORMULA_PATTERN, "'$1")
        if texts.str.contains(_FORMULA_PATTERN).any()
        else texts
    )
