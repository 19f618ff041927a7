"""Verdicts on difficult exams and small samples, and accepted items."""

import json
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest

from examlens.analysis.grading.gate import find_gate_failures
from examlens.core.errors import InputError
from examlens.report.exports.junit import render_junit_xml
from tests.support.exams import (
    get_enem_files,
    get_keyed_files,
    get_shared_path,
    read_exam,
    run_analysis,
)
from tests.support.simulation.verdict_exams import count_verdicts, sample_exam


def compute_verdicts(exam):
    return {
        item.item_id: item.verdict for item in run_analysis(exam, steps=["profiles"]).result.items
    }


def read_case(name):
    responses, items, options = (
        get_shared_path(f"cases/scores/{name}/{file_name}")
        for file_name in ("responses.csv", "items.csv", "options.json")
    )
    return read_exam(responses, items, **json.loads(options.read_text()))


def read_sat12():
    return read_exam(*get_keyed_files("sat12"), codes={"blank": ["8"]})


def test_enems_hard_items_are_not_rejected():
    assert "reject" not in compute_verdicts(read_exam(*get_enem_files(), layout="string")).values()


def test_a_rare_key_of_top_scorers_is_not_rejected_for_a_modal_distractor():
    assert (
        "reject" not in compute_verdicts(read_exam(*get_keyed_files("medical_admission"))).values()
    )


def test_a_hard_item_is_not_rejected():
    assert compute_verdicts(read_case("hard_item"))["q20"] == "review"


def test_no_miskey_in_a_class_of_25_is_ok():
    verdicts_by_id = compute_verdicts(read_case("class_of_25"))
    assert "ok" not in [verdicts_by_id[f"Item.{number}"] for number in (2, 10, 18)]


@pytest.mark.parametrize(("name", "exams"), [("sat12", 40), ("icar", 60), ("rated items", 25)])
def test_with_30_examinees_most_miskeys_are_flagged_and_most_valid_items_are_ok(name, exams):
    miskeys, valid_items = count_verdicts(name, 30, exams, np.random.default_rng(0))
    assert miskeys["named"] >= 0.5
    assert miskeys.get("ok", 0) <= 0.05
    assert valid_items["ok"] >= 0.5
    assert valid_items["accused"] <= 0.01


@pytest.mark.parametrize("examinees", [120, 500, 1500])
def test_valid_items_in_samples_of_a_hard_exam_are_rarely_rejected(examinees):
    _, valid_items = count_verdicts("enem2019_ch", examinees, 20, np.random.default_rng(0))
    assert valid_items.get("reject", 0) < 0.005


def test_with_500_examinees_nearly_all_miskeys_in_a_real_exam_are_flagged():
    miskeys, _ = count_verdicts("credential", 500, 8, np.random.default_rng(0))
    assert miskeys["named"] >= 0.95


def test_a_unanimous_distractor_is_flagged_without_a_correlation():
    simulated = sample_exam("guessing", 25, np.random.default_rng(0))
    simulated.marks[0], simulated.keys[0] = "B", "C"
    item = run_analysis(simulated.to_exam(), steps=["profiles"]).result.items[0]
    assert (item.verdict, item.flags[0].choice) == ("review", "B")
    assert item.flags[0].message.startswith("25 of 25 examinees gave choice B, and only 0 gave")


def test_an_accepted_item_keeps_its_flags_and_passes_the_gate():
    baseline = run_analysis(read_sat12(), steps=["profiles"]).result
    accepted = {
        item.item_id: "The <committee> confirmed \x01 it" for item in baseline.summary.flagged_items
    }
    result = run_analysis(read_sat12(), steps=["profiles"], accepted=accepted).result
    assert "item Item.32 is" in " ".join(find_gate_failures(baseline.summary, "review"))
    assert (list(find_gate_failures(result.summary, "review")), result.items) == (
        [],
        baseline.items,
    )
    before, after = (
        fromstring(render_junit_xml(analysis_result.summary, analysis_result.items))
        for analysis_result in (baseline, result)
    )
    assert {testcase.get("name") for testcase in before.findall("*/testcase[failure]")} == set(
        accepted
    )
    assert (after[0].get("tests"), after[0].get("failures")) == ("32", "0")
    with pytest.raises(InputError, match="no item 'q1'"):
        run_analysis(read_sat12(), accepted={"q1": "Fine"})
