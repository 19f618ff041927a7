"""The results of the screen for compromised items."""

from examlens.core.documents import Document


class CompromiseGroup(Document):
    """One group's performance on reused items. In an exam with several sections, the numbers are
    those of the section with the strongest evidence."""

    group: str
    """The value of the attribute."""
    flagged: bool
    """Whether the group's excess on reused items is statistically significant and at least 0.01."""
    effect: float
    """The mean credit per reused item, from 0 to 1, less the prediction from the other items."""
    p_value: float
    """The one-sided p-value, corrected for the number of groups and sections."""
    item_ids: list[str]
    """The reused items on which a flagged group has a significant excess, from all sections."""
    section: str
    """The section that `effect`, `p_value` and `examinee_count` describe."""
    examinee_count: int
    """The number of the group's examinees who took that section."""


class CompromiseSummary(Document):
    """The scope and totals of the screen."""

    attribute: str
    """The examinee attribute that names the groups."""
    error_rate: float
    """The highest probability that any group is flagged in an exam without a leak."""
    group_count: int
    """The number of groups that were tested."""
    flagged_count: int
    """The number of groups that were flagged."""
    untested_group_count: int
    """The number of groups that have under 5 examinees in every section, or no other group to be
    compared with. They are not listed."""
    reused_item_count: int
    """The number of items that were treated as reused."""
    new_item_count: int
    """The number of items that they were compared with."""


class Compromise(Document):
    """The screen for groups that had prior knowledge of reused items."""

    summary: CompromiseSummary
    """What was screened, and how many groups were flagged."""
    data: list[CompromiseGroup]
    """The tested groups: the flagged ones first, and then by p-value."""
