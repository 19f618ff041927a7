"""A finished job, as the input of a bank."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from examlens.analysis.banks.changes import ChangeSource
from examlens.schemas.banks.bank import ChangeKind
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.jobs import StoredJob
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.summary import Summary


@dataclass(frozen=True)
class Sitting:
    summary: Summary
    reports: Mapping[str, ItemReport]  # by item id
    calibration: CalibrationDocument  # the job's own, or the one that it froze

    @property
    def is_frozen(self) -> bool:
        return self.summary.provenance.settings.calibration_id is not None

    @cached_property
    def presented_counts(self) -> dict[str, int]:
        return {
            item_id: report.counts.correct + report.counts.wrong + report.counts.blank
            for item_id, report in self.reports.items()
        }

    def describe_source(
        self, kind: ChangeKind, job: StoredJob, reason: str | None = None
    ) -> ChangeSource:
        return ChangeSource(
            kind,
            is_sitting=True,
            job_id=job.id,
            dataset_id=job.dataset_id,
            calibration_id=None if self.is_frozen else job.calibration_id,
            fingerprint=self._compute_fingerprint(),
            reason=reason,
        )

    def _compute_fingerprint(self) -> str:
        """Hash the items' response counts.

        Only 48 bits are kept, which are too few to recover the counts from before an erasure.
        """
        counts = {item_id: report.counts.model_dump() for item_id, report in self.reports.items()}
        return hashlib.sha256(json.dumps(counts, sort_keys=True).encode()).hexdigest()[:12]
