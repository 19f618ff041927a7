"""Pooling the rare answers of text and numeric items changes no result, and bounds memory."""

import tracemalloc

import numpy as np
import pytest

from examlens.analysis.pipeline.in_process import analyze_exam
from examlens.core.settings import Settings
from examlens.exams import answer_pooling
from examlens.exams.adjustments import build_marking
from examlens.exams.answer_pooling import AnswerPooling
from examlens.exams.exam import gather_marks
from examlens.exams.marking import CompactMarking
from examlens.schemas.job_settings import AnalysisSettings
from tests.support.client import expect_json
from tests.support.exams import read_exam
from tests.support.file_formats import to_text
from tests.support.in_process import serve_in_process

CHOICE_COUNT = 40
OPEN_ITEMS = [
    ["city", "paris", "text", ""],
    ["river", "seine|loire=0.5", "text", ""],
    ["pi", "3.14", "numeric", "0.05"],
]


def build_items(choice_count):
    choices = ([f"q{index}", "A", "", ""] for index in range(choice_count))
    return to_text([["item_id", "key", "type", "tolerance"], *choices, *OPEN_ITEMS])


def simulate_answers(examinee_count, choice_count):
    """Return the answers by item. Wrong texts follow Zipf's law, and most numbers are unique."""
    rng = np.random.default_rng(0)
    proficiency = 1.5 * rng.normal(size=examinee_count)

    def choose(correct, wrong):
        answers = np.where(rng.logistic(size=examinee_count) < proficiency, correct, wrong)
        return np.where(rng.random(examinee_count) < 0.08, "", answers)

    def draw_texts():
        return [f"w{rank}" for rank in rng.zipf(1.15, examinee_count)]

    def draw_numbers(low, high):
        return [f"{number:.6f}" for number in rng.uniform(low, high, examinee_count)]

    return {
        f"q{index}": choose("A", rng.choice(list("BCD"), examinee_count))
        for index in range(choice_count)
    } | {
        # Abler examinees give rare wrong answers, which together would look like the key.
        "city": choose(draw_texts(), rng.choice(["paris", "lyon"], examinee_count)),
        "river": choose(rng.choice(["seine", "loire"], examinee_count), draw_texts()),
        "pi": choose(draw_numbers(3.1, 3.18), draw_numbers(4, 9)),
    }


def to_wide_text(answers):
    rows = enumerate(zip(*answers.values(), strict=True))
    return to_text(
        [["id", "school", *answers], *([f"c{index}", f"s{index % 3}", *row] for index, row in rows)]
    )


def round_floats(document):
    """Drop the ids and times, which differ between runs, and the rounding errors of sums."""
    if isinstance(document, dict):
        return {
            name: round_floats(value)
            for name, value in document.items()
            if name not in ("id", "data_hash") and not name.endswith(("job_id", "ion_id", "_at"))
        }
    if isinstance(document, list):
        return list(map(round_floats, document))
    return round(document, 6) if isinstance(document, float) else document


def run_lifecycle(api, responses):
    """Return the responses of a sharded job, a publication, an amendment and an erasure."""
    dataset = api.create_dataset(responses, build_items(CHOICE_COUNT), points={"wrong": -0.25})
    path = f"/v1/datasets/{dataset['id']}"
    settings = {
        "similarity": {},
        "dif": {"attribute": "school", "reference": "s0"},
        "pass_rule": {"minimums": {"score": 16}},
        "accepted": {item["item_id"]: "Reviewed" for item in dataset["items"]},
    }
    results = api.run_job(dataset, **settings)

    def read_job():
        suffixes = "summary", "similar-pairs", "penalty-analysis", "examinees/c1"
        documents = [expect_json(results.get(suffix)) for suffix in suffixes]
        groups = expect_json(results.get("groups", attribute="school"))
        return [*documents, groups, results.get_items(), results.get_examinees()]

    documents = [dataset, *read_job()]
    assert [pair["examinee_ids"] for pair in documents[2]["data"]] == [["c3", "c4"]]
    body = {"job_id": results.job["id"], "reason": "Approved"}
    publication = expect_json(api.post("/v1/publications", json=body), 201)
    revision = {
        "reason": "Appeal",
        "changes": [{"item_id": "city", "key": "paris|lyon|w1000"}],
        "sheets": [{"examinee_id": "c1", "answers": {"city": "nice", "pi": "3.123"}}],
    }
    documents.append(expect_json(api.post(f"{path}/revisions", json=revision), 201))
    body["job_id"] = api.run_job(dataset, **settings).job["id"]
    amendment = api.post(f"/v1/publications/{publication['id']}/amendments", json=body)
    documents.append(expect_json(amendment, 201))
    api.delete(f"{path}/examinees/c2").raise_for_status()
    return round_floats([*documents, *read_job(), expect_json(api.get(path))])


def test_every_response_is_the_same_as_without_pooling(tmp_path, monkeypatch):
    answers = simulate_answers(3000, CHOICE_COUNT)
    copied_choices = np.random.default_rng(2).choice(list("AABCD"), CHOICE_COUNT)
    for column, answer in zip(answers.values(), [*copied_choices, "x", "y", "77"], strict=True):
        column[3:5] = answer
    responses = to_wide_text(answers)
    exam = read_exam(responses, build_items(CHOICE_COUNT))
    assert len(AnswerPooling.from_contents(exam.contents, exam.scheme).code_maps) == 3
    with serve_in_process(Settings(data_dir=tmp_path, shard_answers=60_000)) as api:
        pooled = run_lifecycle(api, responses)
        monkeypatch.setattr(answer_pooling, "_MAX_BYTE_CODES", 10**6)  # no item is pooled
        assert pooled == run_lifecycle(api, responses)


@pytest.mark.parametrize("density", [1, 0.1], ids=["dense", "sparse"])
def test_a_recoded_cell_keeps_its_value(density):
    answers, rng = simulate_answers(round(2000 / density), CHOICE_COUNT), np.random.default_rng(1)
    rows = [
        [f"c{index}", item_id, answer]
        for item_id, column in answers.items()
        for index, answer in enumerate(column)
        if rng.random() < density
    ]
    responses = to_text([["id", "item_id", "response"], *rows])
    exam = read_exam(responses, build_items(CHOICE_COUNT), layout="long")
    pooling, items = AnswerPooling.from_contents(exam.contents, exam.scheme), [42, 0, 40]
    stored, pooled = gather_marks(exam, items), gather_marks(pooling.apply(exam), items)
    assert (type(pooled), set(pooling.code_maps)) == (type(stored), {40, 41, 42})
    markings = [
        build_marking(exam.scheme, contents).select(items)
        for contents in (exam.contents, pooling.contents)
    ]
    for name in ("outcome", "credit", "units"):
        stored_values, pooled_values = (
            np.take_along_axis(getattr(marking, name), marks.to_dense(), axis=1)
            for marking, marks in zip(markings, (stored, pooled), strict=True)
        )
        assert np.array_equal(stored_values, pooled_values)
    width = markings[1].outcome.shape[1]
    assert np.array_equal(
        pooled.count_codes(width), pooling.contents.get_mark_counts()[items, :width]
    )


def test_an_analysis_takes_less_memory_than_one_unpooled_marking():
    exam = read_exam(to_wide_text(simulate_answers(50_000, 100)), build_items(100))
    marking = build_marking(exam.scheme, exam.contents)
    tables = marking.declared, marking.outcome, marking.credit, marking.units
    tracemalloc.start()
    try:
        analyze_exam(exam, AnalysisSettings(steps=["profiles"]))
        CompactMarking(exam.scheme, exam.contents)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < sum(table.nbytes for table in tables)
