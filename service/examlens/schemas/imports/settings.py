"""Columns that a job takes from another job or from an attribute."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from examlens.core.documents import Document, Name


class ImportSource(Document):
    """The results that an import read. The service sets it when it accepts the job."""

    job_id: Name
    """The job that was read. For a publication, it is the job of the official version."""
    publication_id: Name | None = None
    """The publication whose official values were read, if any."""
    version: int | None = None
    """The version of that publication."""
    dataset_ids: list[Name]
    """The job's dataset, followed by the datasets that the column itself imports from."""


class Import(Document):
    """A column for composites and rules: either `job_id` and `column`, or `attribute`."""

    job_id: Name | None = None
    """A job in the same project, which is joined on the examinee's id. If the job is or was a
    version of a publication that is not withdrawn, the current official values are used."""
    column: Name | None = None
    """The column of that job, by the name that its own rules would use. The default is `score`."""
    attribute: Name | None = None
    """An examinee attribute of this dataset that holds numbers."""
    max_unmatched_count: Annotated[int, Field(ge=0, le=10**9)] = 0
    """The number of examinees who are confirmed not to be in the job `job_id`. If more have no
    match, the warning `unconfirmed_import` blocks release."""
    source: ImportSource | None = None
    """The results that were read. A value in a request is ignored."""

    @model_validator(mode="after")
    def _validate_origin(self) -> Self:
        if bool(self.job_id) == bool(self.attribute) or (self.attribute and self.column):
            raise ValueError("give either `job_id` and `column`, or `attribute`")
        return self
