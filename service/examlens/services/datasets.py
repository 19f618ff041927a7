"""Storing, reading, renaming and deleting datasets, and erasing an examinee."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from examlens.core.documents import Document, Name
from examlens.core.errors import ConflictError, NotFoundError
from examlens.core.principal import Principal
from examlens.exams.answer_pooling import AnswerPooling
from examlens.exams.exam import Contents
from examlens.exams.marking import Marking
from examlens.exams.marks import NO_CELL
from examlens.exams.scheme import Item, Rules, Scheme
from examlens.exams.uploads.options import Reading
from examlens.ingest.validation.loaded_exam import LoadedExam
from examlens.report.exports.rater_tables import stream_rating_csv
from examlens.report.exports.responses import stream_response_csv
from examlens.schemas.results.items import Counts
from examlens.storage.database import Database
from examlens.storage.erasure import examinee
from examlens.storage.repositories import datasets
from examlens.storage.repositories.revisions import load_scheme


class Dataset(Document):
    """An exam's answer sheets, under the latest revision of its key."""

    id: str | None = None
    """The dataset's id. It is null in a dry run."""
    name: str | None
    """The dataset's name."""
    project: str | None
    """The project of the API key that uploaded the dataset, if it has one."""
    created_at: datetime | None = None
    """When the dataset was stored. It is null in a dry run."""
    revision: int = 1
    """The number of the dataset's latest revision."""
    examinee_count: int
    """The number of examinees, including absent ones."""
    absent_count: int
    """The number of examinees whose cells are all empty."""
    item_count: int
    """The number of items, including annulled ones."""
    sections: list[str]
    """The names of the exam's sections."""
    counts: Counts
    """The number of answers with each outcome, over all examinees and items."""
    attributes: list[str]
    """The names of the examinees' attributes."""
    rater_item_ids: list[str]
    """The ids of the items whose marks are the means of their ratings."""
    data_hash: str
    """A SHA-256 hash of the examinees' ids, marks, ratings and attributes."""
    reading: Reading
    """How the upload was understood: its format, encoding, separator and columns."""
    rules: Rules
    """The rules by which marks are turned into outcomes and points."""
    items: list[Item]
    """The exam's items, with their keys."""


class DatasetUpdate(Document):
    """A change to a dataset that affects no score."""

    name: Name
    """The new name. The summaries and reports of finished jobs keep the earlier one."""


def _describe(contents: Contents, scheme: Scheme, **fields: Any) -> Dataset:
    contents = AnswerPooling.from_contents(contents, scheme).contents
    mark_counts = contents.get_mark_counts()
    mark_counts[:, NO_CELL] -= contents.erased_count
    counts = Marking.from_scheme(scheme, contents.marks, contents.own_marks).count_outcomes(
        mark_counts
    )
    return Dataset(
        item_count=len(scheme.items),
        sections=list(scheme.get_section_indices()),
        counts=Counts(**{name: int(by_item.sum()) for name, by_item in counts.items()}),
        rater_item_ids=[scheme.items[index].item_id for index in contents.rater_items],
        examinee_count=contents.unerased_count,
        absent_count=contents.unerased_absent_count,
        **contents.model_dump(include={"attributes", "data_hash"}),
        **dict(scheme),
        **fields,
    )


def describe_upload(principal: Principal, exam: LoadedExam) -> Dataset:
    """Describe the dataset that `create_dataset` would store."""
    return _describe(
        exam.contents, exam.scheme, name=exam.name, project=principal.project, reading=exam.reading
    )


def create_dataset(
    database: Database, principal: Principal, exam: LoadedExam, idempotency_key: str | None
) -> Dataset:
    dataset_id = datasets.save_dataset(database, principal, exam, idempotency_key)
    return describe_dataset(database, principal, dataset_id)


def describe_dataset(database: Database, principal: Principal, dataset_id: str) -> Dataset:
    exam = datasets.load_dataset(database, principal, dataset_id)
    revision, scheme = load_scheme(database, dataset_id, exam.revision)
    fields = {
        name: getattr(exam, name) for name in ("id", "name", "project", "created_at", "reading")
    }
    return _describe(exam.contents, scheme, revision=revision, **fields)


def describe_datasets(
    database: Database, principal: Principal, dataset_ids: Iterable[str]
) -> list[Dataset]:
    """Describe `dataset_ids`, skipping any that has been deleted since it was listed."""
    descriptions = []
    for dataset_id in dataset_ids:
        with suppress(NotFoundError):
            descriptions.append(describe_dataset(database, principal, dataset_id))
    return descriptions


def load_dataset_name(database: Database, principal: Principal, dataset_id: str) -> str | None:
    return datasets.load_dataset(database, principal, dataset_id).name


def update_dataset(
    database: Database, principal: Principal, dataset_id: str, update: DatasetUpdate
) -> Dataset:
    datasets.rename_dataset(database, principal, dataset_id, update.name)
    return describe_dataset(database, principal, dataset_id)


def list_dataset_ids(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[str]:
    return datasets.list_dataset_ids(database, principal, filters, before, limit)


def stream_responses(
    database: Database, principal: Principal, dataset_id: str, revision: int | None
) -> Iterator[bytes]:
    """Return the stored marks as chunks of CSV, of which the first is the header."""
    exam = datasets.load_dataset(database, principal, dataset_id, revision)
    _, scheme = load_scheme(database, dataset_id, exam.revision)
    return stream_response_csv(exam, scheme)


def stream_ratings(
    database: Database, principal: Principal, dataset_id: str, revision: int | None
) -> Iterator[bytes]:
    """Return the stored ratings as chunks of CSV, of which the first is the header."""
    exam = datasets.load_dataset(database, principal, dataset_id, revision)
    if not exam.contents.rater_items:
        raise ConflictError("The dataset has no ratings.")
    _, scheme = load_scheme(database, dataset_id, exam.revision)
    return stream_rating_csv(exam, scheme)


def erase_examinee(
    database: Database,
    principal: Principal,
    dataset_id: str,
    examinee_id: str,
    *,
    reason: str | None,
    aliases: Collection[str],
) -> int:
    """Erase the examinee, and return the number of recomputation tasks that were queued."""
    job_ids = examinee.erase_examinee(database, principal, dataset_id, examinee_id, reason, aliases)
    return len(job_ids)


def delete_dataset(
    database: Database, principal: Principal, dataset_id: str, reason: str | None
) -> None:
    datasets.delete_dataset(database, principal, dataset_id, reason)
