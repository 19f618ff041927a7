"""How a job's imports matched its examinees."""

from examlens.schemas.imports.settings import Import


class ImportReport(Import):
    """The result of one import's join. An examinee without a match counts as absent from it."""

    name: str
    """The import's name."""
    matched_count: int
    """The number of examinees who are in the source, or have a value in the attribute."""
    unmatched_count: int
    """The number of examinees in this job who are not in the source, or have an empty attribute."""
    unmatched_ids: list[str]
    """The first 10,000 of their ids."""
    source_unmatched_count: int
    """The number of examinees in the source who are not in this job."""
    source_unmatched_ids: list[str]
    """The first 10,000 of their ids. It is empty once the source's dataset is deleted."""
