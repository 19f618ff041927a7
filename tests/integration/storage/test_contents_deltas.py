"""A correction stores only what it changes in the dataset's contents."""

from io import BytesIO

import numpy as np
from sqlalchemy import select

from examlens.core.principal import SYSTEM
from examlens.exams.marking import CompactMarking, Marking
from examlens.exams.uploads.options import Options
from examlens.ingest.upload import read_files
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.storage.erasure.examinee import erase_examinee
from examlens.storage.repositories.datasets import load_dataset, save_dataset
from examlens.storage.tables import revisions
from tests.integration.storage.test_erasure import find_tables_containing, revise_sheet


def read_text_exam(settings, examinee_count):
    rows = (
        f"e{n},{f'answer-{n}-' if n % 4 else 'oslo'},{'AB'[n % 2]}\n" for n in range(examinee_count)
    )
    files = "id,q1,q2\n" + "".join(rows), "item_id,key,type\nq1,Oslo,text\nq2,A,choice\n"
    return read_files(*(BytesIO(text.encode()) for text in files), None, Options(), settings)


def list_stored_contents(database):
    query = select(revisions.c.contents).where(revisions.c.number > 1).order_by(revisions.c.number)
    return [row.contents for row in database.read(query)]


def load_checked_answers(database, dataset_id, revision):
    """Return each examinee's text answer, after comparing the counts with the stored marks."""
    exam = load_dataset(database, SYSTEM, dataset_id, revision)
    marks = CodeMatrix.concatenate(list(exam.iter_marks([0, 1]))).to_dense()
    for codes, counts in zip(marks, exam.contents.tally, strict=True):
        assert np.bincount(codes, minlength=len(counts)).tolist() == counts
    return [exam.contents.own_marks[0][code] for code in marks[0]]


def test_a_correction_does_not_store_the_other_answers(database, settings):
    dataset_id = save_dataset(database, SYSTEM, read_text_exam(settings, 2000))
    for n in range(3):
        revise_sheet(database, settings, dataset_id, examinee_id=f"e{n}", answers={"q1": f"new{n}"})
    assert max(map(len, list_stored_contents(database))) < 300


def test_every_revision_is_intact_across_snapshots_and_erasures(database, settings):
    dataset_id = save_dataset(database, SYSTEM, read_text_exam(settings, 24))
    expected = [load_checked_answers(database, dataset_id, 1)]
    # Examinee 2 takes over the answer that only examinee 1 gave.
    corrections = [(1, "private"), (2, "answer-1-"), *((n, f"new-{n}-") for n in range(3, 12))]
    for index, answer in corrections:
        revise_sheet(
            database, settings, dataset_id, examinee_id=f"e{index}", answers={"q1": answer}
        )
        expected.append([*expected[-1][:index], answer, *expected[-1][index + 1 :]])
    assert {document[0] for document in list_stored_contents(database)} == {"[", "{"}
    for revision, answers in enumerate(expected, 1):
        assert load_checked_answers(database, dataset_id, revision) == answers

    erased_indices = [1, 11]
    for index in erased_indices:
        erase_examinee(database, SYSTEM, dataset_id, f"e{index}")
    for answer in ("private", "answer-11-", "new-11-"):
        assert find_tables_containing(database, answer) == set()
    for revision, answers in enumerate(expected, 1):
        actual = load_checked_answers(database, dataset_id, revision)
        assert list(np.delete(actual, erased_indices)) == list(np.delete(answers, erased_indices))
    erase_examinee(database, SYSTEM, dataset_id, "e2")
    assert find_tables_containing(database, "answer-1-") == set()


def test_a_text_item_widens_no_selected_or_compact_table(settings):
    exam = read_text_exam(settings, 2000)
    contents = exam.contents
    marking = Marking.from_scheme(exam.scheme, contents.marks, contents.own_marks)
    assert marking.select([1]).credit.shape == (1, len(contents.marks))
    assert CompactMarking(exam.scheme, contents).credit.size == sum(map(len, contents.tally))
