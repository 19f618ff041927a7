"""The screen for compromised items, on simulated leaks."""

import numpy as np
import pytest

from examlens.analysis.grading.gate import find_gate_failures
from examlens.core.errors import InputError
from examlens.psychometrics.models.definitions import NOT_PRESENTED
from tests.support.exams import (
    CODES,
    get_section_summary,
    get_warning_codes,
    read_exam,
    run_analysis,
    to_wide_csv,
)
from tests.support.simulation.leaked_exam import (
    LEAKED_IDS,
    NEW_COUNT,
    REUSED_COUNT,
    simulate_administrations,
)

ANCHORS = {"calibration_id": "cal_1"}
BY_CENTER = {"attribute": "centre"}


def calibrate_first(administrations, model="2pl"):
    exam = read_exam(administrations.first_csv, codes=CODES)
    return run_analysis(exam, model=model).result.calibration


def get_flagged(analysis):
    return {entry.group: entry for entry in analysis.compromise.data if entry.flagged}


@pytest.mark.parametrize("model", ["2pl", "3pl", "propensity"])
def test_a_leak_is_found_with_its_items(model):
    administrations = simulate_administrations(0, leaked_center_count=4, model=model)
    reference = calibrate_first(administrations, model)
    analysis = run_analysis(
        administrations.to_exam(), reference, anchors=ANCHORS, compromise=BY_CENTER
    )
    flagged = get_flagged(analysis)
    assert flagged.keys() == {"z0", "z1", "z2", "z3"}
    for entry in flagged.values():
        assert len(LEAKED_IDS & set(entry.item_ids)) >= 7
        assert len(set(entry.item_ids) - LEAKED_IDS) <= 1


def test_flagged_groups_block_release_until_they_are_excluded_from_the_link():
    honest, leaked = (simulate_administrations(1, leaked_center_count=count) for count in (0, 5))
    reference, exam = calibrate_first(honest), leaked.to_exam()
    expected = run_analysis(honest.to_exam(), reference, anchors=ANCHORS, compromise=BY_CENTER)
    unscreened, screened, excluded = (
        run_analysis(exam, reference, anchors=ANCHORS, compromise=compromise)
        for compromise in (None, BY_CENTER, BY_CENTER | {"exclude_flagged": True})
    )

    def compute_bias(analysis):
        errors = analysis.sections["all"]["proficiency"] - expected.sections["all"]["proficiency"]
        return errors[leaked.centers >= 5].mean()

    assert not get_flagged(expected)
    assert "compromised_link" not in get_warning_codes(expected)
    for name, column in unscreened.sections["all"].items():
        np.testing.assert_array_equal(screened.sections["all"][name], column)
    assert compute_bias(screened) > 0.05
    assert any("compromised_link" in str(failure) for failure in find_failures(screened))
    assert abs(compute_bias(excluded)) < 0.02
    assert not find_failures(excluded)
    assert "groups_excluded_from_link" in get_warning_codes(excluded)
    assert get_flagged(excluded).keys() == get_flagged(screened).keys()
    np.testing.assert_array_equal(excluded.total["score"], unscreened.total["score"])
    assert get_section_summary(excluded).examinee_count == len(leaked.centers)

    gains = (leaked.outcomes != honest.outcomes)[:REUSED_COUNT]
    for center in range(5):
        actual_gain = gains[:, leaked.centers == center].mean()
        assert get_flagged(excluded)[f"z{center}"].effect == pytest.approx(actual_gain, abs=0.06)


def find_failures(analysis):
    return list(filter(None, find_gate_failures(analysis.result.summary, "reject")))


@pytest.mark.parametrize("item_ids", [None, [f"q{index}" for index in range(REUSED_COUNT)]])
def test_a_frozen_job_is_screened(item_ids):
    administrations = simulate_administrations(
        2, leaked_center_count=3, first_item_count=REUSED_COUNT + NEW_COUNT
    )
    analysis = run_analysis(
        administrations.to_exam(),
        calibrate_first(administrations),
        calibration_id="cal_1",
        compromise=BY_CENTER | {"item_ids": item_ids},
    )
    assert get_flagged(analysis).keys() == {"z0", "z1", "z2"}
    assert analysis.compromise.summary.new_item_count == (NEW_COUNT if item_ids else 0)
    assert len(LEAKED_IDS & set(get_flagged(analysis)["z0"].item_ids)) >= 7


def test_centers_with_their_own_forms_and_absentees_are_not_flagged():
    administrations = simulate_administrations(3, center_sizes=(150,) * 10)
    outcomes, centers = administrations.outcomes, administrations.centers
    outcomes[:10, centers < 3] = outcomes[35:, centers > 6] = outcomes[:, ::9] = NOT_PRESENTED
    outcomes[REUSED_COUNT:, centers == 5] = NOT_PRESENTED
    analysis = run_analysis(
        administrations.to_exam(),
        calibrate_first(administrations),
        anchors=ANCHORS,
        compromise=BY_CENTER,
    )
    assert analysis.compromise.summary.group_count == 10
    assert not get_flagged(analysis)


def test_invalid_settings_are_rejected():
    administrations = simulate_administrations(4, center_sizes=(100, 4))
    exam, reference = administrations.to_exam(), calibrate_first(administrations)
    with pytest.raises(InputError, match="set `anchors` or `calibration_id`"):
        run_analysis(exam, compromise=BY_CENTER)
    for settings, message in [
        (BY_CENTER, "needs 2 groups of at least 5"),
        ({"attribute": "school"}, "school"),
        (BY_CENTER | {"item_ids": ["x"]}, "item 'x' does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            run_analysis(exam, reference, anchors=ANCHORS, compromise=settings)
    outcomes = np.resize(administrations.outcomes.T, (10_001, REUSED_COUNT + NEW_COUNT)).T
    responses = to_wide_csv(outcomes, centre=[f"z{index}" for index in range(10_001)])
    exam = read_exam(responses, codes=CODES, attribute_columns=["centre"])
    with pytest.raises(InputError, match="limit is 10,000"):
        run_analysis(exam, reference, anchors=ANCHORS, compromise=BY_CENTER)
