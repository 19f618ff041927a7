"""Booklets that shuffle the choices, or have their own keys."""

import json
import re

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from examlens.analysis.booklets.mixups import find_mixups
from examlens.analysis.revisions.impact import Change, revise_scheme
from examlens.core.errors import InputError
from examlens.exams.marking import Marking
from tests.support.exams import (
    get_enem_files,
    get_shared_path,
    read_exam,
    run_analysis,
    to_wide_csv,
)
from tests.unit.ingest.test_item_types import compute_points

ITEM_COUNT, EXAMINEE_COUNT, BOOKLET_COUNT = 40, 900, 3


class ShuffledExam:
    def __init__(self, letters="ABCD", shift=0.0):
        rng, self.letters = np.random.default_rng(1), np.array(list(letters))
        self.booklet = np.arange(EXAMINEE_COUNT) % BOOKLET_COUNT
        self.theta = rng.normal(size=EXAMINEE_COUNT) + shift * (self.booklet == 0)
        self.key = rng.integers(4, size=(ITEM_COUNT, 1))
        is_correct = rng.random((ITEM_COUNT, EXAMINEE_COUNT)) < expit(
            1.3 * self.theta + rng.normal(0.7, 1, (ITEM_COUNT, 1))
        )
        self.answers = (
            self.key + ~is_correct * rng.choice([1, 2, 3], is_correct.shape, p=[0.6, 0.3, 0.1])
        ) % 4
        self.choices = rng.random((BOOKLET_COUNT, ITEM_COUNT, 4)).argsort(axis=2)
        self.order = rng.random((BOOKLET_COUNT, ITEM_COUNT)).argsort(axis=1)
        self.items = "item_id,key\n" + "".join(
            f"q{n},{key}\n" for n, key in enumerate(self.letters[self.key[:, 0]])
        )

    def read_shuffled(self, columns, recorded=None, design=(0, 1, 2), layout="wide"):
        """Read the exam. `design` has, for each booklet, the one whose choice orders are listed."""
        printed, item = self.choices.argsort(axis=2), self.order[self.booklet].T
        cells = self.letters[
            printed[self.booklet, item, self.answers[item, np.arange(EXAMINEE_COUNT)]]
        ]
        rows = [
            {
                "booklet": f"V{booklet}",
                "position": position + 1,
                "item_id": f"q{n}",
                "choices": "".join(self.letters[self.choices[listed_booklet, n]]),
                "key": self.letters[printed[listed_booklet, n, self.key[n, 0]]],
            }
            for booklet, listed_booklet in enumerate(design)
            for position, n in enumerate(self.order[booklet])
        ]
        booklets = pl.DataFrame(rows).select("booklet", "position", "item_id", *columns)
        names = [f"V{index}" for index in (self.booklet if recorded is None else recorded)]
        if layout == "string":
            file = to_wide_csv(np.array([list(map("".join, cells.T))]), ["answers"], booklet=names)
        else:
            file = to_wide_csv(cells, [f"p{n + 1}" for n in range(ITEM_COUNT)], booklet=names)
        if layout == "long":
            long = pl.read_csv(file).unpivot(
                index=["id", "booklet"], variable_name="position", value_name="answer"
            )
            file = long.with_columns(pl.col("position").str.slice(1)).write_csv()
        return read_exam(file, self.items, booklets.write_csv(), layout=layout)

    def read_unshuffled(self):
        names = [f"V{index}" for index in self.booklet]
        return read_exam(
            to_wide_csv(self.letters[self.answers], booklet=names),
            self.items,
            attribute_columns=["booklet"],
        )


def build_marking(exam):
    return Marking.from_scheme(exam.scheme, exam.contents.marks, exam.contents.own_marks)


@pytest.mark.parametrize(
    ("letters", "layout"), [("ABCD", "wide"), ("1234", "long"), ("ABCD", "string")]
)
def test_a_shuffled_exam_has_the_marks_of_its_unshuffled_form(letters, layout):
    versions = ShuffledExam(letters)
    exam, plain = (
        versions.read_shuffled(["choices", "key"], layout=layout),
        versions.read_unshuffled(),
    )
    assert exam.contents.data_hash == plain.contents.data_hash
    assert compute_points(versions.read_shuffled(["key"], layout=layout)) == compute_points(plain)


def test_a_key_must_agree_with_the_choices():
    booklets = "booklet,position,item_id,choices,key\nX,1,q,CADB,C\n"
    with pytest.raises(
        InputError, match=r"booklets, row 2, column key.*the item's D, but its key is C"
    ):
        read_exam("id,p1\na,A\n", "item_id,key\nq,C\n", booklets)
    with pytest.raises(InputError, match=r"row 2, column choices.*each of the item's choices once"):
        read_exam("id,p1\na,A\n", "item_id,key\nq,C\n", booklets.replace("CADB", "CADD"))


def test_a_revision_of_booklet_keys_names_its_booklet():
    booklets = "booklet,position,item_id,key\nX,1,q,A\nX,2,r,B\nY,1,q,B\nY,2,r,B\n"
    exam = read_exam("id,booklet,p1,p2\na,X,A,\nb,Y,A,\nc,Y,,B\n", None, booklets)
    assert (exam.contents.own_marks[0][2:], compute_points(exam)) == (["X: A", "Y: A"], [1, 0, 1])
    change = Change(item_id="q", key="a", booklet="y")
    assert compute_points(exam, revise_scheme(exam.scheme, exam.contents, [change])) == [1, 1, 1]
    for item_id in "qr":  # r has one letter in both, but its other choices may be shuffled too
        with pytest.raises(InputError, match="a change for each `booklet` among X, Y"):
            revise_scheme(exam.scheme, exam.contents, [Change(item_id=item_id, key="A")])


@pytest.mark.parametrize("column", ["choices", "key"])
def test_mixups_are_found_among_shuffled_choices(column):
    versions = ShuffledExam()
    swapped = np.flatnonzero((versions.theta > 1) & (versions.booklet == 0))[:15]
    recorded = versions.booklet.copy()
    recorded[swapped] = 1
    exam = versions.read_shuffled([column], recorded)
    actual = {
        (int(mixup.examinee_id), mixup.likely_booklet)
        for mixup in find_mixups(exam, build_marking(exam), 4)
    }
    assert actual == {(index, "V0") for index in swapped}


def test_scores_are_not_detected_as_a_mixup():
    files = [
        get_shared_path(f"cases/scores/false_mixups/{name}.csv")
        for name in ("responses", "items", "booklets")
    ]
    exam = read_exam(*files, **json.loads(files[0].with_name("options.json").read_text()))
    assert len(find_mixups(exam, build_marking(exam), len(exam.scheme.rules.choices))) <= 1


@pytest.mark.parametrize("column", ["choices", "key"])
@pytest.mark.parametrize(
    ("shift", "design", "named"),
    [(0, (0, 1, 0), ["V2"]), (-2.5, (0, 1, 2), []), (2, (0, 1, 2), [])],
)
def test_only_a_booklet_with_a_wrong_key_is_named(column, shift, design, named):
    exam = ShuffledExam(shift=shift).read_shuffled([column], design=design)
    assert find_misfit_booklets(exam) == named


def test_a_real_booklet_is_named_once_its_items_are_out_of_order():
    responses, items, booklets = get_enem_files()
    booklet_rows = pl.read_csv(booklets)
    backwards = pl.when(booklet=509).then(pl.col("position").reverse().over("booklet"))
    corrupted = booklet_rows.with_columns(position=backwards.otherwise("position"))
    for design, named in ((booklet_rows, []), (corrupted, ["509"])):
        exam = read_exam(responses, items, design.write_csv(), layout="string")
        assert find_misfit_booklets(exam) == named


def find_misfit_booklets(exam):
    warnings = run_analysis(exam, steps=["profiles"]).result.summary.warnings
    return [
        re.search(r"booklet (\S+)", warning.message)[1]
        for warning in warnings
        if warning.code == "booklet_key_misfit"
    ]
