"""Publications: the official results of a dataset, and their amendments."""

from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, field_validator

from examlens.core.documents import Document, Name, Reason
from examlens.schemas.results.examinees import ExamineeScore

PublicationStatus = Literal["embargoed", "published", "withdrawn"]
MAX_VERSION = 10**6
_MIN_YEAR, _MAX_YEAR = 2000, 2999


class PublicationRequest(Document):
    """A request to make a job the official result of its dataset."""

    job_id: Name
    """The id of the job to publish."""
    reason: Reason
    """Why the results are published, such as the board's decision."""
    publish_at: AwareDatetime | None = None
    """When a `results` key can first read the publication, with a UTC offset. The default is
    now."""

    @field_validator("publish_at")
    @classmethod
    def _check_year(cls, publish_at: datetime | None) -> datetime | None:
        if publish_at and not _MIN_YEAR <= publish_at.year <= _MAX_YEAR:
            raise ValueError(f"the year must be from {_MIN_YEAR} to {_MAX_YEAR}")
        return publish_at


class AmendmentRequest(Document):
    """A request to replace a publication's results with those of a later job."""

    job_id: Name
    """The id of a job on the same dataset, of the published revision or a later one."""
    reason: Reason
    """Why the results are amended."""
    no_detriment: bool = True
    """If true, a published pass, grade or reported score can fall only through a correction of the
    examinee's own sheet. Ranks are computed again from the protected scores."""


class AmendmentSummary(Document):
    """One amendment, which is a version of a publication's results."""

    version: int
    """The version's number. The original publication is version 1."""
    job_id: str
    """The id of the job that the version is based on."""
    revision: int
    """The number of the dataset's revision that the job analyzed."""
    reason: str | None
    """Why the results were amended. It is null for a `results` key."""
    no_detriment: bool
    """Whether results that would have fallen were protected."""
    api_key: str | None
    """The name of the API key that was used."""
    created_at: datetime
    """When the amendment was made."""
    changed_count: int
    """The number of examinees whose pass, grade or reported scores changed, excluding those whose
    own sheet was corrected."""
    protected_count: int
    """The number of examinees whose official result is higher than the job's."""
    corrected_count: int
    """The number of examinees whose own sheet was corrected or added."""


class ReportedResult(Document):
    """An examinee's pass, grade and reported scores."""

    passed: bool | None
    """Whether the examinee passed."""
    grade: str | None
    """The examinee's grade."""
    scores: dict[str, float | None]
    """The reported scores, by their column names in `examinees.csv`."""


class AmendedResult(Document):
    """What an amendment does to one examinee."""

    examinee_id: str
    """The examinee's id."""
    before: ReportedResult | None
    """The official result in the previous version. It is null for a late sheet."""
    after: ReportedResult
    """The official result in this version."""
    unprotected: ReportedResult | None
    """The job's result, if protection made the official result differ from it."""


class AmendmentLists(Document):
    changed: list[AmendedResult]
    """The first 10,000 examinees that `changed_count` counts."""
    protected: list[AmendedResult]
    """The first 10,000 examinees that `protected_count` counts."""
    corrected: list[AmendedResult]
    """The first 10,000 examinees that `corrected_count` counts."""


class Amendment(AmendmentLists, AmendmentSummary):
    """An amendment, with the examinees that it affects."""

    publication_id: str
    """The id of the amended publication."""


class Publication(Document):
    """The official results of a dataset."""

    id: str
    """The publication's id."""
    name: str | None
    """The name of the dataset."""
    project: str | None
    """The project of the dataset, if it has one."""
    dataset_id: str
    """The id of the dataset."""
    status: PublicationStatus
    """`embargoed` until `publish_at`, then `published`, unless it is `withdrawn`."""
    version: int
    """The number of the current version, which is 1 until the first amendment."""
    job_id: str
    """The id of the current version's job."""
    original_job_id: str
    """The id of the job of version 1."""
    reason: str | None
    """Why version 1 was published. It is null for a `results` key."""
    api_key: str | None
    """The name of the API key that created the publication."""
    created_at: datetime
    """When the publication was created."""
    publish_at: datetime
    """When a `results` key can first read the publication."""
    withdrawn_at: datetime | None
    """When the publication was withdrawn, if it was."""
    withdrawal_reason: str | None
    """Why the publication was withdrawn, if a reason was given."""
    amendments: list[AmendmentSummary]
    """The amendments, oldest first."""


class PublishedScore(ExamineeScore):
    """One examinee's official result."""

    version: int
    """The version of the publication that this result is from."""
    protected: list[str]
    """The values that are higher than in the version's job because of `no_detriment`, by their
    column names in `examinees.csv`."""
