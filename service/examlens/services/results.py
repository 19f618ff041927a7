"""The scores of a job that has succeeded."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from examlens.analysis.data.scores import Scores
from examlens.analysis.groups.rank_sizes import count_ranked_examinees
from examlens.analysis.scoring.records import RecordBuilder
from examlens.analysis.scoring.rows import ScoreBatch
from examlens.core.cache import ByteBoundedCache
from examlens.core.errors import ConflictError, JobNotFinishedError, NotFoundError, truncate
from examlens.core.principal import SYSTEM, Principal
from examlens.exams.exam import Texts
from examlens.schemas.jobs import StoredJob
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.score_table import ScoreTable
from examlens.schemas.results.summary import Summary
from examlens.services.operations import OperationPendingError
from examlens.storage.codecs.text_chunks import ArrowIds
from examlens.storage.database import Database
from examlens.storage.erasure.stale_statistics import (
    build_recomputation,
    load_erasure_token,
    load_readable_token,
)
from examlens.storage.queue.operations import find_or_enqueue_operation
from examlens.storage.repositories.datasets import (
    IDS,
    StoredExam,
    get_attribute_table,
    load_dataset,
)
from examlens.storage.repositories.jobs import UNFINISHED, load_job
from examlens.storage.repositories.lookups import ScoreLookup
from examlens.storage.repositories.results import (
    RELEASE,
    TOTALS,
    get_section_result_name,
    load_items,
    load_score_tables,
    load_summary,
)
from examlens.storage.repositories.revisions import load_scheme
from examlens.storage.repositories.scores import load_examinee, load_scores


def load_succeeded_job(database: Database, principal: Principal, job_id: str) -> StoredJob:
    """Load a job before its results are read. This also applies any pending erasure to them."""
    job = load_job(database, principal, job_id)
    if job.status != "succeeded":
        error = JobNotFinishedError if job.status in UNFINISHED else ConflictError
        raise error(
            f"The job has no results: its status is '{job.status}'. {job.error or ''}".strip()
        )
    if token := load_erasure_token(database, job_id, only_stale=True):
        with database.engine.connect() as connection:
            recomputation = build_recomputation(connection, job_id, token)
        raise OperationPendingError(find_or_enqueue_operation(database, recomputation))
    return job


def load_job_summary(database: Database, principal: Principal, job_id: str) -> Summary:
    return load_summary(database, load_succeeded_job(database, principal, job_id).id)


def load_job_items(
    database: Database,
    principal: Principal,
    job_id: str,
    filters: dict[str, Any],
    first: int = 0,
    limit: int | None = None,
) -> dict[int, ItemReport]:
    load_succeeded_job(database, principal, job_id)
    if not (items := load_items(database, job_id, filters, first, limit)):
        # A concurrently deleted job must not appear to have no items.
        load_succeeded_job(database, principal, job_id)
    return items


def load_job_item(
    database: Database, principal: Principal, job_id: str, item_id: str
) -> ItemReport:
    reports = load_job_items(database, principal, job_id, {"item_id": item_id})
    if not reports:
        raise NotFoundError(f"The job has no item '{truncate(item_id)}'.")
    (report,) = reports.values()
    return report


def load_job_score_tables(
    database: Database, principal: Principal, job_id: str
) -> list[ScoreTable]:
    load_succeeded_job(database, principal, job_id)
    tables = []
    for section in load_summary(database, job_id).sections:
        if (section_tables := load_score_tables(database, job_id, section)) is None:
            raise ConflictError("The job ran before examlens made score tables. Run it again.")
        tables += section_tables
    return tables


class JobScores:
    """The scores of a job that the caller has authorized, as `JobScoresCache.get` does.

    Get it from `JobScoresCache` for each request, which detects an erasure by any process.
    """

    def __init__(
        self, database: Database, job_id: str, cache: ByteBoundedCache | None = None
    ) -> None:
        self._database, self._cache = database, cache or ByteBoundedCache(0)
        self._load_job(job_id)

    def _load_job(self, job_id: str) -> None:
        database = self._database
        erasure_token = load_erasure_token(database, job_id)
        job = load_succeeded_job(database, SYSTEM, job_id)
        self._job = job
        self._exam = load_dataset(database, SYSTEM, job.dataset_id, job.revision)
        _, scheme = load_scheme(database, job.dataset_id, job.revision)
        items = load_job_items(database, SYSTEM, job_id, {})
        self._sections = {
            item.section: get_section_result_name(item.section) for item in items.values()
        }
        self._record_builder = RecordBuilder(self._exam.contents, scheme, list(items.values()))
        self._lookup = ScoreLookup(self._exam, job_id, self._cache, erasure_token)
        self._cut_scores = job.settings.get_cuts_by_section(self._sections)
        self.erasure_token = erasure_token

    @property
    def job_id(self) -> str:
        return self._job.id

    @property
    def examinee_count(self) -> int:
        """The number of examinee indices, including erased examinees, whom `get_scores` skips."""
        return self._exam.contents.examinee_count

    @property
    def exam(self) -> StoredExam:
        return self._exam

    @property
    def ranked_counts(self) -> dict[str | None, int]:
        """The size of the exam's ranking, or of each group's under `ranking.within`."""
        return self.load_cached("ranked counts", self._count_ranked_examinees)

    def load_cached[T](self, key: Hashable, load: Callable[[], T]) -> T:
        """Cache a value that is derived from this job, until the next erasure."""
        return self._cache.get_or_load((self.job_id, key), self.erasure_token, load)

    def _count_ranked_examinees(self) -> dict[str | None, int]:
        ranking = self._job.settings.ranking
        name = RELEASE if ranking else TOTALS
        ranks = load_scores(self._database, self.job_id, name, 0, self.examinee_count)["rank"]
        groups = self._exam.iter_attribute(ranking.within) if ranking and ranking.within else None
        return count_ranked_examinees(ranks, groups)

    def get_scores(self, start: int, stop: int) -> ScoreBatch:
        names = [TOTALS, *self._sections.values()]
        if self._job.settings.get_release_rules():
            names.append(RELEASE)
        tables = {
            name: load_scores(self._database, self._job.id, name, start, stop) for name in names
        }
        # The ids are read last, so that concurrently erased scores never appear under an id.
        ids = self._exam.load_texts(IDS, start, stop)
        if not ids.null_count:
            return self._build_batch(ArrowIds(ids), tables)
        kept_indices = np.flatnonzero(ids.is_valid().to_numpy(zero_copy_only=False))
        tables = {
            name: {column: values[kept_indices] for column, values in scores.items()}
            for name, scores in tables.items()
        }
        return replace(
            self._build_batch(ArrowIds(ids.drop_null()), tables), kept_indices=kept_indices
        )

    def get_attributes(self, names: Sequence[str], start: int, stop: int) -> dict[str, Texts]:
        """Return the attributes `names` of the examinees at indices `start` to `stop`."""
        for name in sorted(names):
            self._exam.contents.check_attribute(name, "attributes")
        return {
            name: self._exam.load_texts(get_attribute_table(name), start, stop).to_pylist()
            for name in names
        }

    def find_examinee_index(self, examinee_id: str) -> int:
        if (examinee_index := self._lookup.find_examinee_index(examinee_id)) is None:
            raise NotFoundError(f"The job has no examinee '{truncate(examinee_id)}'.")
        return examinee_index

    def get_record(self, examinee_id: str) -> dict[str, Any]:
        """Return one examinee's scores and answers, in the shape of an `ExamineeRecord`."""
        # Difficulties from before an erasure in another process would include the erased sheet.
        if load_erasure_token(self._database, self.job_id) != self.erasure_token:
            self._load_job(self.job_id)
        examinee_index = self.find_examinee_index(examinee_id)
        examinee = load_examinee(self._exam, self._job.id, examinee_index)
        tables = self._lookup.load_scores(examinee_index)
        scores = self._build_batch([examinee_id], tables).to_rows()[0]
        return self._record_builder.build_record(scores, examinee.attributes, examinee.marks)

    def _build_batch(self, ids: Collection[str], tables: dict[str, Scores]) -> ScoreBatch:
        sections = {section: tables[name] for section, name in self._sections.items()}
        return ScoreBatch(
            examinee_ids=ids,
            total=tables[TOTALS],
            sections=sections,
            cut_scores=self._cut_scores,
            release=tables.get(RELEASE, {}),
            rules=self._job.settings,
        )


class JobScoresCache:
    def __init__(self, database: Database, cache: ByteBoundedCache) -> None:
        self._database, self._cache = database, cache

    def get(self, principal: Principal, job_id: str) -> JobScores:
        return self.get_authorized(job_id, load_readable_token(self._database, principal, job_id))

    def get_authorized(self, job_id: str, erasure_token: str | None) -> JobScores:
        """For a caller whose own authorizing query included `select_erasure_token`."""
        load = partial(JobScores, self._database, job_id, self._cache)
        return self._cache.get_or_load(("job scores", job_id), erasure_token, load)
