"""Topic subscores, and whether they have added value over the total score."""

import numpy as np

from examlens.analysis.data.scores import TOPIC, Scores
from examlens.core.documents import to_finite
from examlens.exams.marking import Marking
from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import BLANK, NOT_PRESENTED
from examlens.schemas.results.summary import TopicSummary


def compute_topic_scores(
    topics: dict[str, list[int]], marking: Marking, marks: CodeMatrix, outcomes: CodeMatrix
) -> Scores:
    """Compute each topic's points; NaN for an examinee who was presented none of its items."""
    scores = Scores()
    for name, item_indices in topics.items():
        points = (
            marks.select(item_indices).sum_by_examinee(marking.units[item_indices])
            / marking.denominator
        )
        scores[TOPIC + name] = np.where(
            outcomes.select(item_indices).count_by_examinee(BLANK), points, np.nan
        )
    return scores


def describe_topic(
    name: str, item_indices: list[int], marking: Marking, mark_counts: Integers, scores: Scores
) -> TopicSummary:
    """Summarize the topic `name`. `mark_counts` has shape (items, marks)."""
    is_present = ~np.isnan(scores[TOPIC + name])
    topic, total = scores[TOPIC + name][is_present], scores["score"][is_present]
    counts = np.where(marking.outcome == NOT_PRESENTED, 0, mark_counts)[item_indices]
    points = marking.units[item_indices] / marking.denominator
    alpha = total_prmse = np.nan
    # Alpha is defined only if all examinees were presented the same items.
    if (
        len(item_indices) > 1
        and len(topic) > 2
        and np.ptp(topic)
        and (counts.sum(axis=1) == len(topic)).all()
    ):
        means = (counts * points).sum(axis=1, keepdims=True) / len(topic)
        item_variance = (counts * (points - means) ** 2).sum() / len(topic)
        alpha = len(item_indices) / (len(item_indices) - 1) * (1 - item_variance / topic.var())
        total_prmse = _compute_total_prmse(topic, total, alpha)
    return TopicSummary(
        item_count=len(item_indices),
        examinee_count=len(topic),
        mean=float(topic.mean()) if len(topic) else None,
        reliability=to_finite(alpha),
        prmse_of_total=to_finite(total_prmse),
        adds_value=None if np.isnan(alpha) else bool(alpha > total_prmse),
    )


def _compute_total_prmse(topic: Floats, total: Floats, alpha: float) -> float:
    """Compute the proportion of true subscore variance that the total explains (Haberman, 2008).

    The total includes the subscore and therefore its error, whose variance is (1 − alpha) × the
    subscore's. That is subtracted from their covariance first.
    """
    covariance = np.cov(topic, total, bias=True)[0, 1] - (1 - alpha) * topic.var()
    return (
        min(float(safe_divide(covariance**2, alpha * topic.var() * total.var())), 1)
        if alpha > 0
        else np.nan
    )
