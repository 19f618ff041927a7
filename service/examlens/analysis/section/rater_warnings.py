"""Warnings on a section's raters, and the assumptions that its scores make about them."""

from collections.abc import Iterator, Sequence

import numpy as np

from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.planning.plan import SectionPlan
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.models.definitions import BLANK
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.raters import RaterCalibration
from examlens.schemas.results.summary import Caution

MIN_COVERAGE = 0.8  # the proportion of examinees with a script from which an item is compulsory
_MAX_NAMED = 5


def list_subsets(calibration: RaterCalibration) -> list[list[str]]:
    """Return the rater ids of each subset, or nothing if all the raters are connected."""
    subsets: dict[int, list[str]] = {}
    for rater_id, rater in calibration.raters.items():
        subsets.setdefault(rater.subset or 1, []).append(rater_id)
    return [subsets[number] for number in sorted(subsets)] if len(subsets) > 1 else []


def find_unrated_scripts(answers: SectionAnswers) -> tuple[Integers, Integers]:
    """Return the rows and examinees of the missing scripts on compulsory items.

    An examinee with the median number of scripts is taken to have chosen another item instead.
    """
    rows = np.array(answers.ratings.rows if answers.ratings else [], dtype=np.intp)
    coverage = answers.outcome_counts[rows, BLANK:].sum(axis=1) / max(answers.examinee_count, 1)
    compulsory = rows[coverage >= MIN_COVERAGE]
    if not len(compulsory):
        return compulsory, compulsory
    is_present = answers.outcomes.count_by_examinee(BLANK) > 0
    script_counts = answers.outcomes.select(rows).count_by_examinee(BLANK)
    examinees = np.flatnonzero(is_present & (script_counts < np.median(script_counts[is_present])))
    positions, columns = np.nonzero(
        answers.outcomes.select(compulsory).take(examinees).to_dense() == 0
    )
    return compulsory[positions], examinees[columns]


def check_raters(
    section: SectionPlan, answers: SectionAnswers, calibration: SectionCalibration | None
) -> Iterator[Caution]:
    """`answers` are those to the scored items."""
    rows, examinees = find_unrated_scripts(answers)
    if len(rows):
        yield Caution(
            code="unrated_scripts",
            message=f"{len(set(examinees.tolist())):,} examinees lack ratings on an item that "
            "nearly all others have. Such a script earns no points, and counts as not presented "
            "in proficiency. The rating discrepancies list them; add the ratings by a revision.",
            item_ids=[answers.item_ids[row] for row in np.unique(rows)],
        )
    if calibration is None:
        return
    if section.frozen:
        rater_ids = answers.ratings.table.rater_ids if answers.ratings else []
        rated_ids = (
            [answers.item_ids[row] for row in answers.ratings.rows] if answers.ratings else []
        )
        unrated_ids = set(answers.item_ids) - set(rated_ids)
        yield from check_new_raters(calibration, rater_ids, sorted(unrated_ids))
    elif calibration.raters and (subsets := list_subsets(calibration.raters)):
        named = "; ".join(map(_format_ids, subsets[:_MAX_NAMED]))
        yield Caution(
            code="disconnected_raters",
            message=f"The raters form {len(subsets):,} subsets that no examinee or common item "
            f"links: {named}{'; and others' * (len(subsets) > _MAX_NAMED)}. Severities are "
            "compared and adjusted only within a subset, so a difference between subsets remains "
            "in the scores. Have some scripts rated by raters of different subsets, or if scripts "
            "were assigned at random, set `raters.random_assignment`.",
        )
    if section.link:
        rated_ids = [*(calibration.raters.item_ids if calibration.raters else ())]
        reference = section.link.reference.raters
        rated_ids += reference.item_ids if reference else ()
        if anchors := sorted(set(rated_ids) & set(section.link.anchors)):
            yield Caution(
                code="rated_anchors",
                message="Raters score these anchors, so the link assumes that this sitting's "
                "raters, new or not, are on average as severe as the calibration's. A difference "
                "would be reported as a change in proficiency.",
                item_ids=anchors,
            )


def check_new_raters(
    calibration: SectionCalibration, rater_ids: Sequence[str], marked_item_ids: Sequence[str]
) -> Iterator[Caution]:
    """For frozen parameters. `marked_item_ids` are the items that have marks without ratings."""
    raters = calibration.raters or RaterCalibration()
    if new_ids := [rater_id for rater_id in rater_ids if rater_id not in raters.raters]:
        yield Caution(
            code="new_raters",
            message=f"The calibration lacks {len(new_ids):,} of the raters ({_format_ids(new_ids)})"
            ". Each is assumed to be of average severity, so their ratings are not adjusted. To "
            "estimate their severity, calibrate or equate with these ratings.",
        )
    if item_ids := sorted(set(raters.item_ids) & set(marked_item_ids)):
        yield Caution(
            code="new_raters",
            message="These items were calibrated with raters, but their marks name none. Each mark "
            "is assumed to be one rating by a rater of average severity.",
            item_ids=item_ids,
        )


def _format_ids(rater_ids: Sequence[str]) -> str:
    other_count = len(rater_ids) - _MAX_NAMED
    return ", ".join(rater_ids[:_MAX_NAMED]) + f" and {other_count:,} more" * (other_count > 0)
