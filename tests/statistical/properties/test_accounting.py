"""Every row and column of an upload is read correctly, skipped with a reason, or rejected."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examlens.core.errors import InputError
from tests.support.corruptions import CORRUPTIONS, Upload, build_clean_upload
from tests.support.exams import get_data_path, read_exam


def build_corrupted_upload(*names, seed=0, **upload_arguments):
    """Return the corrupted upload, and its scores before corruption."""
    rng = np.random.default_rng(seed)
    upload = build_clean_upload(rng, **upload_arguments)
    scores = upload.compute_scores()
    for name in names:
        CORRUPTIONS[name](upload, rng)
    return upload, scores


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from(list(CORRUPTIONS)), unique=True, min_size=1, max_size=4),
    st.integers(0, 2**32 - 1),
    st.booleans(),
)
def test_a_corrupted_exam_gives_the_clean_scores_or_is_rejected(names, seed, keyed):
    upload, clean_scores = build_corrupted_upload(*names, seed=seed, keyed=keyed)
    try:
        scores = upload.compute_scores()
    except InputError:
        return
    assert scores == clean_scores
    assert not (keyed and {"a column of points", "a column of annulments"} & set(names))


@pytest.mark.parametrize(
    ("names", "skipped"),
    [
        (["a footer"], [(62, None)]),
        (["a repeated header"], [(31, None)]),
        (["a title", "a section row"], [(1, None), (2, None)]),
        (["a key above the header"], [(1, None)]),
        (["a row index"], [(None, "1")]),
        (["booleans", "lower case", "a column of notes"], []),
    ],
)
@pytest.mark.parametrize("keyed", [True, False])
def test_unambiguous_corruptions_are_read_and_reported(names, skipped, keyed):
    upload, clean_scores = build_corrupted_upload(*names, keyed=keyed)
    assert upload.compute_scores() == clean_scores
    assert [
        (entry.row, entry.column) for entry in upload.read().reading.responses.skipped
    ] == skipped


@pytest.mark.parametrize("name", ["Student ID", "StudentID", "candidate_id", "Matrikel"])
def test_a_timestamp_does_not_become_the_id(name):
    upload, clean_scores = build_corrupted_upload("a timestamp")
    upload.rename("id", name)
    if name == "Matrikel":
        assert "'Matrikel'" in get_first_fault(upload).message
        upload.options["id_column"] = name
    assert upload.compute_scores() == clean_scores


@pytest.mark.parametrize("first_column", ["Unix times", "names"])
@pytest.mark.parametrize("labeled_row", ["a one-word footer", "a key with a gap"])
def test_a_label_among_the_ids_does_not_make_another_column_the_id(labeled_row, first_column):
    upload, _ = build_corrupted_upload(labeled_row, first_column)
    upload.rename("id", "Matrikel")
    assert {"id_column": "Matrikel"} in get_first_fault(upload).options


def get_first_fault(upload):
    with pytest.raises(InputError) as raised:
        upload.read()
    return raised.value.faults[0]


def apply_advice(upload, advice, **options):
    """Set `options`, after checking that the fault's message names them."""
    message = get_first_fault(upload).message
    assert advice in message
    assert all(f"`{name}`" in message for name in options), message
    upload.options |= options


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", ["a key row", "a summary row"])
def test_a_possible_non_examinee_row_can_be_skipped(name, seed, keyed):
    upload, clean_scores = build_corrupted_upload(name, seed=seed, keyed=keyed)
    row = get_first_fault(upload).row
    apply_advice(upload, f"Add {row} to", skip_rows=[row])
    assert upload.compute_scores() == clean_scores
    assert [entry.row for entry in upload.read().reading.responses.skipped] == [row]


def test_a_perfect_examinee_with_an_outlier_id_can_be_kept():
    upload, clean_scores = build_corrupted_upload()
    upload.responses.append(upload.build_row("guest", upload.keys))
    apply_advice(upload, "to score it", keep_rows=[62])
    assert upload.compute_scores() == clean_scores | {"guest": 20}


def test_perfect_and_absent_examinees_with_ordinary_ids_are_accepted():
    upload, clean_scores = build_corrupted_upload()
    upload.responses += [["0999", "north", *upload.keys], ["gone", "south", *[""] * 20]]
    assert upload.compute_scores() == clean_scores | {"0999": 20, "gone": 0}


@pytest.mark.parametrize("previous_id, is_examinee", [("9998", True), ("0998", False)])
def test_id_9999_with_a_perfect_score_is_an_examinee_if_9998_exists(previous_id, is_examinee):
    upload, _ = build_corrupted_upload()
    upload.responses[-1][0] = previous_id
    upload.responses.append(["9999", "north", *upload.keys])
    if is_examinee:
        assert upload.compute_scores()["9999"] == 20
    else:
        assert "may be the key" in get_first_fault(upload).message


def test_a_perfect_score_is_accepted_if_an_ordinary_row_shares_its_id_pattern():
    upload, _ = build_corrupted_upload()
    upload.responses[30][0] = "0300-b"
    upload.responses.append(["0999-b", "north", *upload.keys])
    assert upload.compute_scores()["0999-b"] == 20


def test_a_row_without_an_id_can_be_skipped():
    upload, clean_scores = build_corrupted_upload()
    upload.responses.insert(1, upload.build_row("", upload.keys))
    apply_advice(upload, "id is empty", skip_rows=[2])
    assert upload.compute_scores() == clean_scores


def test_a_footer_of_one_cell_can_be_skipped():
    upload, clean_scores = build_corrupted_upload()
    upload.responses.append(["Generated by ScanTool"])
    apply_advice(upload, "ragged", skip_rows=[62])
    assert upload.compute_scores() == clean_scores


def test_without_ids_a_footer_can_be_skipped():
    upload = Upload([["q1", "q2"], ["1", "0"], ["1", "1"], ["end of list", ""]], None)
    apply_advice(upload, "undeclared", skip_rows=[4])
    assert upload.compute_scores() == {"1": 1, "2": 2}


def test_a_key_in_a_long_file_is_to_be_removed():
    upload, clean_scores = build_corrupted_upload("a key row", seed=1)
    header, *rows = upload.responses
    long = [
        [row[0], item, mark] for row in rows for item, mark in zip(header[2:], row[2:], strict=True)
    ]
    upload.responses = [["id", "item", "answer"], *long]
    apply_advice(upload, "each row is one answer", layout="long")
    fault = get_first_fault(upload)
    assert "Remove its rows" in fault.message
    upload.responses = [row for row in upload.responses if row[0] != fault.value]
    assert upload.compute_scores() == clean_scores


@pytest.mark.parametrize("keyed", [True, False])
def test_answer_strings_that_are_not_declared(keyed):
    upload, clean_scores = build_corrupted_upload(keyed=keyed)
    strings = [[*row[:2], "".join(mark or "." for mark in row[2:])] for row in upload.responses[1:]]
    upload.responses = [["id", "school", "sheet"], *strings]
    apply_advice(upload, "answer string", layout="string")
    if keyed:
        apply_advice(upload, "to name its column", answers_column="sheet")
    assert upload.compute_scores() == clean_scores


def test_answer_strings_whose_last_blanks_were_trimmed():
    upload, clean_scores = build_corrupted_upload()
    upload.responses[5][2] = ""
    clean_scores = upload.compute_scores()
    strings = [
        [row[0], "".join(mark or " " for mark in row[2:]).rstrip()] for row in upload.responses[1:]
    ]
    upload.responses, upload.options["layout"] = [["id", "answers"], *strings], "string"
    assert upload.compute_scores() == clean_scores
    upload.responses[5][1] = upload.responses[5][1].strip()
    assert "must have 20 marks" in get_first_fault(upload).message


def test_a_running_number_beside_an_id_of_an_unknown_name():
    upload, clean_scores = build_corrupted_upload("a running number")
    upload.rename("id", "Matrikel")
    apply_advice(upload, "'Nr' or 'Matrikel'", id_column="Matrikel")
    assert upload.compute_scores() == clean_scores


def test_a_few_distinct_words_may_be_an_attribute():
    rows = [["school", "q1"], ["north", "A"], ["south", "B"], ["east", "A"]]
    for options, ids in (
        ({"attribute_columns": ["school"]}, "1 2 3"),
        ({"id_column": "school"}, "north south east"),
    ):
        upload = Upload(rows, [["item_id", "key"], ["q1", "A"]])
        apply_advice(upload, "'school'", **options)
        assert upload.compute_scores() == dict(zip(ids.split(), [1, 0, 1], strict=True))
    upload = Upload([*rows, ["north", "A"]], [["item_id", "key"], ["q1", "A"]])
    apply_advice(upload, "duplicate", attribute_columns=["school"])
    assert list(upload.compute_scores()) == list("1234")


def test_items_missing_from_the_items_file():
    upload, clean_scores = build_corrupted_upload()
    omitted_items = upload.items[16:]
    del upload.items[16:]
    assert get_first_fault(upload).column == "q16"
    assert (
        Upload(upload.responses, upload.items + omitted_items, upload.options).compute_scores()
        == clean_scores
    )
    apply_advice(upload, "does not list it", attribute_columns=[row[0] for row in omitted_items])
    assert len(upload.read().scheme.items) == 15


def test_an_attribute_among_scored_items():
    upload, clean_scores = build_corrupted_upload("a binary attribute", keyed=False)
    item_rows = [["item_id"], *([name] for name in upload.responses[0][2:])]
    assert len(Upload(upload.responses, item_rows, upload.options).read().scheme.items) == 21
    apply_advice(upload, "named unlike the items", attribute_columns=["school", "female"])
    assert upload.compute_scores() == clean_scores


@pytest.mark.parametrize(("choices", "code"), [("1234", "5"), ("ABCD", "E")])
def test_a_choice_that_is_never_a_key(choices, code):
    upload, clean_scores = build_corrupted_upload(choices=choices)
    upload.change_marks(lambda mark: mark or code)
    as_choice = Upload(upload.responses, upload.items, {"choices": [*choices, code]})
    assert as_choice.read().scheme.rules.choices == [*choices, code]
    apply_advice(upload, "key of none", codes={"blank": [code]})
    assert upload.compute_scores() == clean_scores


def test_scored_cells_beside_a_key():
    upload, clean_scores = build_corrupted_upload(keyed=False)
    upload.items = [["item_id", "key"], *([f"q{n + 1}", str(n % 4)] for n in range(20))]
    assert "drop the `key` column" in get_first_fault(upload).message
    upload.items = [row[:1] for row in upload.items]
    assert upload.compute_scores() == clean_scores


def test_questions_drawn_from_a_pool():
    upload, _ = build_corrupted_upload()
    rng = np.random.default_rng(1)
    for row in upload.responses[1:]:
        for index in rng.permutation(20)[:13]:
            row[2 + index] = ""
    assert "pool" in get_first_fault(upload).message
    for outcome in ("not_presented", "blank"):
        corrected = Upload(upload.responses, upload.items, {"codes": {outcome: [""]}})
        assert json.dumps(corrected.options["codes"]) in get_first_fault(upload).message
        corrected.read()


@pytest.mark.parametrize(
    ("name", "cells", "known_name", "gain"),
    [
        ("pts", ["2"] * 20, "points_correct", lambda correct_count, wrong: correct_count),
        ("penalty", ["-1"] * 20, "points_wrong", lambda correct_count, wrong: -0.75 * wrong),
        ("void", ["false"] * 20, "annulled", lambda correct_count, wrong: 0),
        ("x", ["x", *[""] * 19], "annulled", None),
    ],
)
def test_an_unknown_column_of_the_items_that_may_change_scores(name, cells, known_name, gain):
    upload, clean_scores = build_corrupted_upload()
    upload.add_column(name, cells, part="items")
    assert f"`{known_name}`" in get_first_fault(upload).message
    ignoring_upload = Upload(upload.responses, upload.items, dict(upload.options))
    apply_advice(ignoring_upload, "not known", ignore_columns=[name])
    assert (
        ignoring_upload.compute_scores(),
        ignoring_upload.read().reading.items.ignored_columns,
    ) == (
        clean_scores,
        [name],
    )
    upload.rename(name, known_name, "items")
    examinee, _, *marks = upload.responses[1]
    correct_count = sum(mark == key for mark, key in zip(marks, upload.keys, strict=True))
    if gain:
        assert upload.compute_scores()[examinee] == clean_scores[examinee] + gain(
            correct_count, sum(map(bool, marks)) - correct_count
        )
    else:
        assert [item.annulled for item in upload.read().scheme.items] == [True] + [False] * 19


def test_a_positive_penalty():
    upload, clean_scores = build_corrupted_upload("a positive penalty")
    rewarding_upload = Upload(upload.responses, upload.items)
    apply_advice(rewarding_upload, "rewards a wrong answer", points={"wrong": 0.25})
    assert min(rewarding_upload.compute_scores().values()) > 0
    upload.items = [upload.items[0], *([*row[:2], "-0.25"] for row in upload.items[1:])]
    assert upload.compute_scores() == clean_scores


def test_column_synonyms_in_the_items_file():
    upload, clean_scores = build_corrupted_upload()
    upload.add_column("points_incorrect", ["-0.25"] * 20, part="items")
    upload.items[0][:2], upload.options = ["Question", "Answer"], {}
    assert upload.compute_scores() == clean_scores


def test_item_ids_and_sections_are_case_insensitive():
    long = "id,item,answer\na,q1,1\na,q2,0\nb,Q1,0\nb,Q2,1\n"
    assert read_exam(long, layout="long").responses.item_ids == ["q1", "q2"]
    exam = read_exam(long, "item_id,section\nq1,Algebra\nq2,algebra\n", layout="long")
    assert exam.scheme.get_section_indices() == {"Algebra": [0, 1]}
    sheets = [{"examinee_id": n, "answers": {name: 1}} for n, name in enumerate(["q1", "Q1"])]
    with pytest.raises(InputError, match="list them all in `items`"):
        read_exam(json.dumps({"examinees": sheets}))
    items = [{"item_id": "q1"}, {"item_id": "Q1"}]
    assert len(read_exam(json.dumps({"examinees": sheets, "items": items})).scheme.items) == 2


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (
            [["id", "item", "answer"], ["007", "q1", "1"], ["7", "q2", "0"]],
            {"layout": "long"},
            "also written",
        ),
        ([["id", "q1"], *([f"41234567890123{n}000", "1"] for n in range(6))], {}, "15 digits"),
    ],
)
def test_ids_that_may_have_been_altered_can_be_confirmed(rows, options, cause):
    upload = Upload(rows, None, dict(options))
    apply_advice(upload, cause, id_column="id")
    assert list(upload.compute_scores()) == [row[0] for row in rows[1:]]


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1251", "Иванов"), ("cp1252", "José"), ("cp1250", "Dvořák")]
)
@pytest.mark.parametrize("where", ["examinee", "item", "mark"])
def test_encoding_is_required_if_it_affects_an_id_or_a_mark(encoding, word, where):
    examinee, item, mark = (
        word if where == entry else "A" for entry in ("examinee", "item", "mark")
    )
    rows, items = [["id", item], [examinee, mark]], [["item_id", "key"], [item, mark]]
    upload = Upload(rows, items, encoding=encoding)
    apply_advice(upload, word.encode(encoding).decode("cp1252"), encoding=encoding)
    assert (upload.compute_scores(), upload.read().responses.item_ids) == ({examinee: 1}, [item])


def test_answers_above_the_header_are_not_dropped():
    upload, clean_scores = build_corrupted_upload()
    header = upload.responses.pop(0)
    upload.responses.insert(10, header)
    assert "move the header" in get_first_fault(upload).message
    upload.responses.insert(0, upload.responses.pop(10))
    assert upload.compute_scores() == clean_scores


def test_a_key_above_the_header_with_a_score_beside_each_item():
    responses = (
        "ANS,,C,,C,\nMatric,Total,MA 01,Score,MA 02,Score\n"
        "X1,4,C,2,C,2\nX2,2,C,2,A,0\nX3,0,B,0,A,0\nAverage,2,,1.33,,0.67\n"
    )
    rows = [line.split(",") for line in responses.splitlines()]
    upload = Upload(
        rows, [["item_id", "key"], ["MA 01", "C"], ["MA 02", "C"]], {"points": {"correct": 2}}
    )
    assert upload.compute_scores() == {"X1": 4, "X2": 2, "X3": 0}


@pytest.mark.parametrize(
    ("exam", "options"),
    [
        ("credential", {"codes": {"not_presented": ["NA"]}}),
        ("pisa_groups", {"attribute_columns": ["country", "weight"]}),
        ("hci_long", {"layout": "long"}),
        ("medical_admission", {}),
        ("icar", {"codes": {"blank": ["0"]}}),
        ("sat12", {"codes": {"blank": ["8"]}}),
        ("timss_mixed", {"codes": {"correct": ["1", "2"]}}),
        ("timss_science", {"layout": "long", "codes": {"correct": ["1", "2"]}}),
    ],
)
def test_real_exams_are_accepted(exam, options):
    responses = get_data_path(f"{exam}/responses.csv")
    items = responses.with_name("items.csv")
    assert (
        read_exam(responses, items if items.exists() else None, **options).reading.id_column == "id"
    )
