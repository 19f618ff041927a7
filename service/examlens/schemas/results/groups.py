"""Results by group."""

from examlens.core.documents import Document


class Mean(Document):
    """The mean of one score, over the examinees in the group who have that score."""

    count: int
    """The number of examinees who have the score."""
    mean: float | None
    """The mean score. It is null if nobody has the score, or if the statistic is withheld."""
    se: float | None
    """The standard error of the mean, which is the standard deviation divided by the square root of
    `count`."""


class SectionMeans(Document):
    """A group's mean scores in one section, over those who took the section."""

    score: Mean
    """The mean rule-based score."""
    scale_score: Mean | None = None
    """The mean scale score. It is null if the section has no reporting scale."""
    proficiency: Mean | None = None
    """The mean proficiency. It is null if the job did not estimate proficiency."""


class GroupResult(Document):
    """The results of the examinees who share a value of the attribute. No statistic is weighted."""

    group: str | None
    """The attribute's value. It is null for the examinees who have none, and in `everyone`."""
    examinee_count: int
    """The number of examinees in the group, including absent ones."""
    absent_count: int
    """The number of examinees who were absent from all of the exam. They count in none of the
    statistics."""
    withheld: bool
    """Whether all the group's statistics are withheld, and so null. That happens if fewer than
    `min_size` of its examinees took the exam."""
    score: Mean
    """The group's mean rule-based score on the whole exam."""
    sections: dict[str, SectionMeans]
    """The group's mean scores in each section, by the section's name."""
    composites: dict[str, Mean]
    """The group's mean of each composite, by the composite's name."""
    topics: dict[str, Mean]
    """The group's mean points in each topic, by the topic's name."""
    pass_rate: Mean | None
    """The proportion of the group who passed. It is null if the job has no pass rule."""
    grades: dict[str, int | None]
    """The number of examinees in the group who got each grade."""
    items: dict[str, float | None]
    """Each item's mean credit among those in the group who were presented it. Annulled items are
    left out."""
