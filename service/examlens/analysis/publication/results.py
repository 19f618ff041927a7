"""A version's results as columns, and the overlay that turns a job's results into them."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from examlens.analysis.data.columns import get_topic_column
from examlens.analysis.data.scores import COMPOSITE, TOPIC, Scores, has_scale_scores
from examlens.analysis.scoring.column_tree import ColumnTree
from examlens.analysis.scoring.rows import ScoreBatch
from examlens.psychometrics.data.arrays import Integers
from examlens.schemas.job_settings import AnalysisSettings

TOTALS, RELEASE, SECTION = "totals", "release", "section:"  # SECTION precedes a section's name
# Tables of 0 and 1 that only an overlay has: by column label, and by the name of a list.
PROTECTED, LISTED = "protected", "listed"

Tables = dict[str, Scores]  # by table name
ColumnKey = tuple[str, str]  # (table name, column name)


@dataclass(frozen=True)
class ResultSet:
    """Every examinee's scores under one job's `settings`."""

    tables: Tables
    settings: AnalysisSettings

    @property
    def examinee_count(self) -> int:
        return len(self.tables[TOTALS]["score"])

    @property
    def sections(self) -> Tables:
        return {
            name.removeprefix(SECTION): scores
            for name, scores in self.tables.items()
            if name.startswith(SECTION)
        }

    @cached_property
    def reported_columns(self) -> dict[str, ColumnKey]:
        """The reported scores, by their labels in the CSV export.

        A proficiency is reported only if a release rule or a cut score applies to it.
        """
        columns = {"score": (TOTALS, "score")}
        referenced_labels = {label for label, _ in self.settings.iter_referenced_columns()}
        cut_scores = self.settings.get_cuts_by_section(self.sections)
        for section, scores in self.sections.items():
            has_scale = has_scale_scores(scores)
            names = ["score", "scale_score"] if has_scale else ["score"]
            if "proficiency" in scores and (
                f"{section}_proficiency" in referenced_labels
                or (cut_scores[section] and not has_scale)
            ):
                names.append("proficiency")
            columns |= {f"{section}_{name}": (SECTION + section, name) for name in names}
        for name in self.tables[TOTALS]:
            if name.startswith(TOPIC):
                columns[get_topic_column(name.removeprefix(TOPIC))] = TOTALS, name
        return columns | {name: (RELEASE, COMPOSITE + name) for name in self.settings.composites}

    @cached_property
    def protectable_columns(self) -> dict[str, ColumnKey]:
        """`reported_columns`, with the grade and the pass."""
        decisions = (name for name in ("grade", "passed") if name in self.tables.get(RELEASE, {}))
        return self.reported_columns | {name: (RELEASE, name) for name in decisions}

    def apply_overlay(self, overlay: Tables) -> ResultSet:
        names = self.tables | overlay
        tables = {name: self.tables.get(name, {}) | overlay.get(name, {}) for name in names}
        return replace(self, tables=tables)

    def take_rows(self, indices: Integers) -> ResultSet:
        return replace(self, tables=take_table_rows(self.tables, indices))

    def to_columns(self, examinee_ids: Collection[str], version: int) -> ColumnTree:
        """Return the columns of `PublishedScore` documents."""
        batch = ScoreBatch(
            examinee_ids=examinee_ids,
            total=self.tables[TOTALS],
            sections=self.sections,
            cut_scores=self.settings.get_cuts_by_section(self.sections),
            release=self.tables.get(RELEASE, {}),
            rules=self.settings,
        )
        return build_published_columns(batch, self.tables, version)


def take_table_rows(tables: Tables, indices: Integers) -> Tables:
    return {
        table: {name: column[indices] for name, column in scores.items()}
        for table, scores in tables.items()
    }


def apply_batch_overlay(batch: ScoreBatch, overlay: Tables) -> ScoreBatch:
    """`overlay` must have the same rows as `batch`."""
    return replace(
        batch,
        total=batch.total | overlay.get(TOTALS, {}),
        sections={
            name: scores | overlay.get(SECTION + name, {})
            for name, scores in batch.sections.items()
        },
        release=batch.release | overlay.get(RELEASE, {}),
    )


def list_protected_labels(overlay: Tables, row_count: int) -> list[list[str]]:
    """Return the labels of each examinee's protected columns."""
    labels: list[list[str]] = [[] for _ in range(row_count)]
    for label, flags in overlay.get(PROTECTED, {}).items():
        for row_index in np.flatnonzero(flags).tolist():
            labels[row_index].append(label)
    return labels


def build_published_columns(batch: ScoreBatch, overlay: Tables, version: int) -> ColumnTree:
    """Return the columns of `PublishedScore`. `batch` already includes the values of `overlay`."""
    row_count = len(batch.examinee_ids)
    return batch.to_columns() | {
        "version": np.full(row_count, version),
        "protected": list_protected_labels(overlay, row_count),
    }


def flatten_tables(tables: Tables) -> Scores:
    """Merge `tables` into one, whose column names are JSON pairs of table and column name."""
    return {
        json.dumps([table, name]): column
        for table, scores in tables.items()
        for name, column in scores.items()
    }


def unflatten_tables(columns: Mapping[str, np.ndarray]) -> Tables:
    tables = Tables()
    for key, column in columns.items():
        table, name = json.loads(key)
        tables.setdefault(table, {})[name] = column
    return tables
