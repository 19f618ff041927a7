"""The conversion of raw scores, as a board publishes it."""

from examlens.core.documents import Document


class ScoreRow(Document):
    """What one raw score converts to."""

    score: float
    """The raw score, which is the section's rule-based score."""
    proficiency: float
    """The proficiency that the job's estimator gives for this raw score."""
    proficiency_se: float
    """The standard error of `proficiency`."""
    scale_score: float | None = None
    """The score on the reporting scale, if the section has one."""
    scale_score_se: float | None = None
    """The standard error of the scale score, in scale points."""
    grade: str | None = None
    """The grade that this raw score earns. It is null unless the job's grades are based on a score
    that this row determines."""


class ScoreTable(Document):
    """The conversion of raw scores for one form of a section. A form is a distinct set of scored
    items."""

    section: str
    """The name of the section."""
    form: int
    """The form's number. Forms are numbered from 1, starting with the one that has the most
    examinees."""
    form_count: int
    """The number of forms in the section. Only the 20 with the most examinees have a table."""
    examinee_count: int
    """The number of examinees who were presented this form."""
    item_ids: list[str]
    """The ids of the form's items."""
    exact: bool
    """Whether the job gave these examinees exactly the scale score in the table, or without a
    scale, the proficiency. That holds under the basis `score`, `eap_sum` and the 1PL model.
    Otherwise the score depends on which items were right, and the table gives a typical value."""
    rows: list[ScoreRow]
    """A row for each possible raw score, from the lowest. If the points are very fine, there are
    2,001 equally spaced rows instead."""
