"""Finds the examinees whose grade or pass a revision changes."""

from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

import numpy as np

from examlens.analysis.data.scores import Scores
from examlens.analysis.grading.rule_evaluation import find_referenced_sections
from examlens.analysis.planning.plan import Plan
from examlens.analysis.planning.rule_checks import MODEL_FIELDS
from examlens.analysis.publication.rescoring import rescore_exam
from examlens.analysis.publication.results import RELEASE
from examlens.analysis.revisions.impact import Result, ResultChange, ResultChanges
from examlens.core.limits import MAX_LISTED
from examlens.exams.exam import CHUNK_SIZE, Exam
from examlens.psychometrics.data.arrays import Floats


class PublishedDecisions(NamedTuple):
    """The columns `grade` and `passed`. They lack the rows of late sheets that came later."""

    official: Scores
    unprotected: Scores  # the published job's

    def select_chunks(self, chunk_numbers: Collection[int]) -> PublishedDecisions:
        def select_rows(column: Floats) -> Floats:
            return column[np.isin(np.arange(len(column)) // CHUNK_SIZE, list(chunk_numbers))]

        return PublishedDecisions(
            *({name: select_rows(column) for name, column in scores.items()} for scores in self)
        )


def compute_result_changes(
    job_id: str,
    before: tuple[Exam, Plan],
    after: tuple[Exam, Plan],
    published: PublishedDecisions | None = None,
    max_listed: int | None = MAX_LISTED,
) -> ResultChanges:
    """Compare two exams with the same examinees. A late sheet is empty in `before`.

    `published` replaces `before`. A result that is already protected is listed only if the job's
    own result changes as well.
    """
    new = _compute_results(*after)
    if published:
        old, unprotected = (_stack_decisions(scores, new.shape[1]) for scores in published)
    else:
        old = unprotected = _compute_results(*before)
    changed = np.flatnonzero((old != new).any(axis=0) & (unprotected != new).any(axis=0))
    exam, plan = after
    ids = list(chain.from_iterable(exam.iter_examinee_ids())) if len(changed) else []

    listed = changed[:max_listed]

    def build_results(decisions: Floats) -> list[Result]:
        grades, passes = plan.settings.get_grade_names(decisions[0]), decisions[1].tolist()
        return [
            Result(grade=grade, passed=None if passed < 0 else bool(passed))
            for grade, passed in zip(grades, passes, strict=True)
        ]

    changes = [
        ResultChange(examinee_id=ids[examinee_index], before=old_result, after=new_result)
        for examinee_index, old_result, new_result in zip(
            listed.tolist(),
            build_results(old[:, listed]),
            build_results(new[:, listed]),
            strict=True,
        )
    ]

    def count_transitions(passed_before: bool) -> int | None:
        is_reversed = (old[1, changed] == passed_before) & (new[1, changed] == (not passed_before))
        return int(is_reversed.sum()) if plan.settings.pass_rule else None

    return ResultChanges(
        job_id=job_id,
        changed_count=len(changed),
        pass_to_fail_count=count_transitions(passed_before=True),
        fail_to_pass_count=count_transitions(passed_before=False),
        examinees=changes,
    )


def _compute_results(exam: Exam, plan: Plan) -> Floats:
    """Compute a row of grade indices and a row of passes, with -1 for null."""
    names = [section.name for section in plan.sections]
    referenced_sections = find_referenced_sections(plan.settings, names)
    modeled_sections = find_referenced_sections(plan.settings, names, MODEL_FIELDS)
    results = rescore_exam(exam, plan, referenced_sections, modeled_sections)
    return _stack_decisions(results.tables[RELEASE], exam.contents.examinee_count)


def _stack_decisions(scores: Scores, examinee_count: int) -> Floats:
    decisions = np.full((2, examinee_count), -1.0)
    for row, name in zip(decisions, ("grade", "passed"), strict=True):
        if name in scores:
            row[: len(scores[name])] = np.nan_to_num(scores[name], nan=-1)
    return decisions
