"""One examinee's scores, read through a cache of decoded chunks."""

from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from sqlalchemy import bindparam, select

from examlens.analysis.data.scores import Scores
from examlens.core.cache import ByteBoundedCache
from examlens.exams.exam import CHUNK_SIZE
from examlens.storage.codecs.score_chunks import ScoreRows
from examlens.storage.repositories.datasets import StoredExam
from examlens.storage.repositories.jobs import build_job_not_found
from examlens.storage.repositories.scores import RANKS
from examlens.storage.tables import index_chunks, result_chunks

_FIRST_IDS = select(index_chunks.c.first_id).where(
    index_chunks.c.dataset_id == bindparam("dataset")
)
_SCORE_CHUNKS = select(result_chunks.c.name, result_chunks.c.data).where(
    result_chunks.c.job_id == bindparam("job"), result_chunks.c.number == bindparam("number")
)


@dataclass(frozen=True)
class ScoreLookup:
    """`version` must change with each erasure from the job. A cache miss reads one chunk."""

    exam: StoredExam
    job_id: str
    cache: ByteBoundedCache
    version: Hashable

    def find_examinee_index(self, examinee_id: str) -> int | None:
        encoded_id = examinee_id.encode()
        first_ids = self.cache.get_or_load(
            ("first ids", self.job_id), self.version, self._load_first_ids
        )
        key = "id index", self.job_id, bisect_right(first_ids, encoded_id)
        load = partial(self.exam.load_id_index, examinee_id)
        index = self.cache.get_or_load(key, self.version, load)
        examinee_index = index.find_index(encoded_id) if index else None
        if examinee_index is None or examinee_index >= self.exam.contents.examinee_count:
            # Late sheets may have split the stored chunk since `first_ids` were cached.
            return self.exam.find_examinee_index(examinee_id)
        return examinee_index

    def load_scores(self, examinee_index: int) -> dict[str, Scores]:
        """Return the examinee's row of each score table, by the table's name."""
        number, row = divmod(examinee_index, CHUNK_SIZE)
        key, load = ("score rows", self.job_id, number), partial(self._load_rows, number)
        return self.cache.get_or_load(key, self.version, load).get_row(row)

    def _load_first_ids(self) -> list[bytes]:
        rows = self.exam.database.read(_FIRST_IDS, dataset=self.exam.id)
        return sorted(row.first_id for row in rows)

    def _load_rows(self, number: int) -> ScoreRows:
        rows = self.exam.database.read(_SCORE_CHUNKS, job=self.job_id, number=number)
        if not rows:
            raise build_job_not_found(self.job_id)
        rows.sort(key=lambda row: row.name.startswith(RANKS))
        return ScoreRows((row.name.removeprefix(RANKS), row.data) for row in rows)
