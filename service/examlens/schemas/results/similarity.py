"""What the screen for copied answers found."""

from examlens.core.documents import Document


class SimilarPair(Document):
    """Two examinees whose answers are significantly similar. This is grounds for review, never
    proof."""

    examinee_ids: list[str]
    """The ids of the two examinees, in the order of the upload. The order says nothing about who
    may have copied."""
    centre: str | None
    """The pair's value of the `within` attribute. It is null if the job has no `within`."""
    cluster: int
    """The number of the cluster that the pair belongs to."""
    p_value: float
    """The probability that these two would agree this much if they had worked alone."""
    adjusted_p_value: float
    """The p-value, corrected for the number of pairs that were screened in the exam. For a pair
    from a follow-up round, it is corrected for the pairs of that round."""
    compared_count: int
    """The number of items that both examinees answered."""
    identical_count: int
    """The number of items to which both gave the same answer."""
    expected_identical: float
    """The number of identical answers to expect if they had worked alone."""
    identical_wrong_count: int
    """The number of items to which both gave the same wrong answer."""
    expected_identical_wrong: float
    """The number of identical wrong answers to expect if they had worked alone."""
    evidence: str
    """The pair's statistics, explained in plain words."""


class SimilarCluster(Document):
    """Examinees who are joined by a chain of listed pairs."""

    cluster: int
    """The cluster's number. Clusters are numbered from 1, in the order of their most significant
    pairs."""
    centre: str | None
    """The members' value of the `within` attribute. It is null if the job has no `within`."""
    examinee_ids: list[str]
    """The ids of the cluster's members, in the order of the upload."""
    pair_count: int
    """The number of listed pairs within the cluster."""
    adjusted_p_value: float
    """The adjusted p-value of the cluster's most significant pair."""


class CentreSummary(Document):
    """The counts of the screen in one center, which is the examinees who share a value of
    `within`."""

    centre: str | None
    """The center's value of `within`. If the job has no `within`, it is null and stands for the
    whole exam."""
    screened_count: int
    """The number of the center's examinees who were screened."""
    listed_count: int
    """The number of the center's examinees who are in a listed pair."""
    pair_count: int
    """The number of listed pairs in the center."""
    cluster_count: int
    """The number of clusters in the center."""
    largest_cluster: int
    """The number of examinees in the center's largest cluster, or 0 if it has none."""


class SimilaritySummary(Document):
    """The counts of the screen for copied answers in the whole exam."""

    within: str | None
    """The attribute that names the centers. It is null if all pairs were screened."""
    error_rate: float
    """A pair is listed if its `adjusted_p_value` is at most this."""
    item_count: int
    """The number of items that the screen used."""
    screened_count: int
    """The number of examinees who were screened."""
    without_centre_count: int
    """The number of examinees who took the exam but have no value for `within`, and so were
    compared with nobody."""
    screened_pair_count: int
    """The number of pairs that were screened. The p-values are corrected for this number."""
    pair_count: int
    """The number of pairs that are listed."""
    omitted_pair_count: int
    """A lower bound on the number of significant pairs that exceed the limit of the list. They are
    less significant than those listed."""
    listed_count: int
    """The number of examinees who are in a listed pair."""
    cluster_count: int
    """The number of clusters of listed pairs."""
    warnings: list[str]
    """What the screen left out, in plain words."""
