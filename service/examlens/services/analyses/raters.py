"""A job's results on raters."""

from examlens.analysis.pipeline.stages import RATERS
from examlens.analysis.raters.discrepancies import Discrepancies
from examlens.core.errors import ConflictError
from examlens.core.principal import Principal
from examlens.exams.ratings import RatingTable
from examlens.schemas.results.raters import RaterResults, RatingDiscrepancy
from examlens.services.results import load_succeeded_job
from examlens.storage.codecs.rating_chunks import decode_ratings
from examlens.storage.codecs.text_chunks import decode_ids
from examlens.storage.database import Database
from examlens.storage.repositories.datasets import IDS, RATINGS, load_dataset
from examlens.storage.repositories.results import find_document
from examlens.storage.repositories.revisions import load_scheme
from examlens.storage.repositories.scores import load_scores


def load_rater_results(database: Database, principal: Principal, job_id: str) -> RaterResults:
    load_succeeded_job(database, principal, job_id)
    if results := find_document(database, job_id, RATERS.name, RaterResults):
        return results
    raise ConflictError("The job has no raters. Upload a dataset with a `ratings` part.")


class DiscrepancyList:
    """The scripts that need another rating. Only those of one page are described at a time."""

    def __init__(self, database: Database, principal: Principal, job_id: str) -> None:
        job = load_succeeded_job(database, principal, job_id)
        self._cuts = load_rater_results(database, principal, job_id).cuts
        self._exam = load_dataset(database, principal, job.dataset_id, job.revision)
        _, scheme = load_scheme(database, job.dataset_id, job.revision)
        self._item_ids = [item.item_id for item in scheme.items]
        scores = load_scores(database, job_id, RATERS.name, 0, self._exam.contents.examinee_count)
        self._discrepancies = Discrepancies.from_scores(scores)

    def __len__(self) -> int:
        return len(self._discrepancies)

    def describe(self, start: int, stop: int) -> list[RatingDiscrepancy]:
        page = self._discrepancies.select(slice(start, stop))
        return page.describe(self._item_ids, self._cuts, self._load_chunk)

    def _load_chunk(self, chunk_index: int) -> tuple[list[str], RatingTable]:
        # The ids are read last, so that concurrently erased ratings never appear under an id.
        ratings, ids = (
            next(self._exam.iter_chunks(name, range(chunk_index, chunk_index + 1)))
            for name in (RATINGS, IDS)
        )
        return decode_ids(ids), decode_ratings(ratings)
