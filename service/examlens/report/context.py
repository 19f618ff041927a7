"""The inputs of the report other than a job's summary and items."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from examlens.analysis.similarity.report import SimilarityReport
from examlens.exams.scheme import Scheme
from examlens.schemas.penalty.results import PenaltyAnalysis
from examlens.schemas.results.compromise import Compromise
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.raters import RaterResults
from examlens.schemas.results.score_table import ScoreTable
from examlens.schemas.results.summary import Summary


@dataclass(frozen=True, kw_only=True)
class ReportContext:
    """Optional inputs; the report omits the content of any field that is unset."""

    analyzed_at: datetime | None = None  # in UTC
    job_id: str | None = None  # None in `examlens analyze`
    job_name: str | None = None
    scheme: Scheme | None = None
    score_tables: Sequence[ScoreTable] = ()
    similarity: SimilarityReport | None = None
    penalty: PenaltyAnalysis | None = None
    compromise: Compromise | None = None
    printed_reports: Sequence[tuple[str, str]] = ()  # (label, URL relative to the report)
    raters: RaterResults | None = None

    @property
    def custom_points_count(self) -> int:
        """The number of scored items whose points differ from the exam's default."""
        if self.scheme is None:
            return 0
        default_points = self.scheme.rules.points
        points = (default_points.correct, default_points.wrong, default_points.blank)
        return sum(
            item.get_points(default_points) != points
            for item in self.scheme.items
            if not item.pretest
        )


def has_score_conversion(summary: Summary) -> bool:
    """Return whether the job has a scale or grades, in which case score tables are shown."""
    has_scale = any(section.scale for section in summary.sections.values())
    return has_scale or summary.provenance.settings.grades is not None


def count_erased(summary: Summary, items: Sequence[ItemReport]) -> int:
    """Count erased examinees: erasure reduces `examinee_count` but not the item counts."""
    return sum(items[0].counts.model_dump().values()) - summary.examinee_count


def count_present(summary: Summary, erased_count: int) -> int | None:
    """Count the examinees who were present when passes and grades were computed.

    Return None if this is undetermined because erased examinees may have been absent.
    """
    upper_bound = summary.examinee_count - summary.absent_count + erased_count
    max_section_count = max(section.examinee_count for section in summary.sections.values())
    if not erased_count or max_section_count == upper_bound:
        return upper_bound
    return max_section_count if len(summary.sections) == 1 else None
