"""A gate passes only an exam that was checked, and whose key can be trusted."""

import numpy as np
import polars as pl
import pytest

from examlens.analysis.grading.gate import find_gate_failures
from tests.support.exams import (
    analyze_outcomes,
    draw_outcomes,
    get_enem_files,
    get_keyed_files,
    get_section_summary,
    get_warning_codes,
    read_exam,
    run_analysis,
)


def list_failures(analysis):
    return list(find_gate_failures(analysis.result.summary, "reject"))


def test_without_the_profiles_step_items_are_unchecked_and_the_gate_fails():
    outcomes = draw_outcomes("2pl", 500, 10)
    analysis = analyze_outcomes(outcomes, steps=["scoring"])
    assert {item.verdict for item in analysis.result.items} == {"unchecked"}
    assert "`profiles`" in analysis.result.items[0].unchecked_reason
    assert "`profiles`" in list_failures(analysis)[0]
    assert list_failures(analyze_outcomes(outcomes)) == []


def test_a_gate_that_could_check_no_item_fails():
    assert list_failures(
        run_analysis(read_exam("id,q1,q2\na,1,0\nb,0,1\n"), steps=["profiles"])
    ) == ["no item could be checked"]


def analyze_shifted_sat12(examinees, first, offset):
    """Analyze SAT12 with the keys from index `first` onward shifted down by `offset` rows."""
    responses, items = (pl.read_csv(file) for file in get_keyed_files("sat12"))
    keys = items["key"].to_numpy().copy()
    keys[first:] = np.roll(keys, offset)[first:]
    shifted = items.with_columns(key=keys).write_csv()
    return run_analysis(
        read_exam(responses.head(examinees).write_csv(), shifted, codes={"blank": ["8"]})
    )


@pytest.mark.parametrize("examinees", [30, 60, 600])
@pytest.mark.parametrize(("first", "offset"), [(0, 1), (0, -1), (0, 2), (14, 1)])
def test_a_shifted_key_is_reported_and_fails_the_gate(examinees, first, offset):
    analysis = analyze_shifted_sat12(examinees, first, offset)
    (shift_warning,) = (
        warning
        for warning in get_section_summary(analysis).warnings
        if warning.code == "slipped_key"
    )
    assert ("further down" in shift_warning.message) == (offset > 0)
    assert abs(int(shift_warning.item_ids[0].removeprefix("Item.")) - 1 - first) <= 2
    assert "slipped_key" in list_failures(analysis)[0]
    assert "ok" not in {item.verdict for item in analysis.result.items}


def test_correct_keys_of_real_exams_are_not_reported_as_shifted():
    exams = [
        read_exam(*get_enem_files(), layout="string"),
        read_exam(*get_keyed_files("medical_admission")),
        read_exam(*get_keyed_files("icar"), codes={"blank": ["0"]}),
    ]
    analyses = [run_analysis(exam, steps=["profiles"]) for exam in exams]
    analyses += [analyze_shifted_sat12(examinees, 0, 0) for examinees in (5, 10, 30, 600)]
    assert not [analysis for analysis in analyses if "slipped_key" in get_warning_codes(analysis)]
