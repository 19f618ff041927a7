"""The official results in one version of a publication."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl

from examlens.analysis.publication.results import (
    LISTED,
    Tables,
    apply_batch_overlay,
    build_published_columns,
    list_protected_labels,
    take_table_rows,
)
from examlens.analysis.scoring.column_tree import Row, build_rows
from examlens.analysis.scoring.rows import ScoreBatch
from examlens.core.principal import SYSTEM, Principal
from examlens.report.exports import tables
from examlens.services import printed_reports
from examlens.services.results import JobScores, JobScoresCache
from examlens.storage.database import Database
from examlens.storage.publications import reading
from examlens.storage.publications.reading import StoredVersion, load_result_json

__all__ = ["load_result_json"]


@dataclass(frozen=True)
class PublishedScores:
    """A job's scores under a version's overlay."""

    database: Database
    version: StoredVersion
    is_current: bool
    job_scores: JobScores

    @classmethod
    def load(
        cls,
        database: Database,
        principal: Principal,
        cache: JobScoresCache,
        publication_id: str,
        version_number: int | None,
    ) -> PublishedScores:
        version = reading.load_version(database, principal, publication_id, version_number)
        is_current = version_number is None or reading.is_current_version(database, version)
        return cls(database, version, is_current, cache.get(SYSTEM, version.job_id))

    @property
    def examinee_count(self) -> int:
        return self.job_scores.examinee_count

    def get_scores(self, start: int, stop: int) -> ScoreBatch:
        return self._load_batch(start, stop)[0]

    def get_rows(self, start: int, stop: int) -> list[Row]:
        """Return `PublishedScore` dicts."""
        batch, overlay = self._load_batch(start, stop)
        columns = build_published_columns(batch, overlay, self.version.version)
        return build_rows(columns, len(batch.examinee_ids))

    def _load_batch(self, start: int, stop: int) -> tuple[ScoreBatch, Tables]:
        # The overlay is read before the ids, so that erased values never appear under an id.
        overlay = reading.load_overlay(self.database, self.version, start, stop)
        batch = self.job_scores.get_scores(start, stop)
        if batch.kept_indices is not None:
            overlay = take_table_rows(overlay, batch.kept_indices)
        return apply_batch_overlay(batch, overlay), overlay

    def stream_csv(self, load_attributes: tables.AttributeLoader) -> Iterator[bytes]:
        """Yield the job's CSV columns, followed by the version and each examinee's part in it."""

        def load_columns(start: int, stop: int) -> dict[str, Any]:
            overlay, count = (
                reading.load_overlay(self.database, self.version, start, stop),
                stop - start,
            )
            changes = pl.repeat(None, count, dtype=pl.String, eager=True)
            for name in ("changed", "corrected") if overlay else ():
                changes.scatter(overlay[LISTED][name].nonzero()[0], name)
            return {
                **load_attributes(start, stop),
                "publication_version": [str(self.version.version)] * count,
                "publication_change": changes,
                "publication_protected": [
                    "|".join(labels) or None for labels in list_protected_labels(overlay, count)
                ],
            }

        return tables.stream_score_csv(self, load_columns)

    @property
    def version_label(self) -> str:
        version = self.version
        date = datetime.fromtimestamp(version.created_at, UTC).date().isoformat()
        label = f"version {version.version}"
        if version.version > 1:
            label += f", amended on {date}"
        return f"Official result, {label}" if self.is_current else f"No longer valid: {label}"

    def override_record(self, record: Row) -> Row:
        """Replace the job's scores in `record` with the official ones."""
        official: Row = json.loads(
            load_result_json(
                self.database,
                SYSTEM,
                self.version.publication_id,
                record["examinee_id"],
                self.version.version,
            )
        )
        return record | official

    def render_candidate_report(self, examinee_id: str) -> str:
        return printed_reports.render_candidate_report(
            self.database, SYSTEM, self.job_scores, examinee_id, self
        )

    def render_group_candidate_reports(
        self, attribute: str, group: str, yield_cpu: Callable[[], None]
    ) -> str:
        return printed_reports.render_group_candidate_reports(
            self.database,
            SYSTEM,
            self.job_scores,
            attribute,
            group,
            yield_cpu=yield_cpu,
            publication=self,
        )
