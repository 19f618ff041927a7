"""Equating rejects anchors that are other items. It and frozen jobs reject another penalty."""

import numpy as np
import pytest

from examlens.core.errors import InputError
from tests.support.exams import (
    CODES,
    build_keyed_exam,
    draw_outcomes,
    draw_parameters,
    get_data_path,
    get_section_summary,
    get_warning_codes,
    read_exam,
    run_analysis,
    simulate,
    to_wide_csv,
)

ANCHORS = {"calibration_id": "earlier"}


def calibrate_exam(exam):
    return run_analysis(exam, steps=["calibration"]).result.calibration


def equate_exam(exam, reference, **anchors):
    return run_analysis(exam, reference, anchors=ANCHORS | anchors, steps=["calibration"])


@pytest.mark.parametrize("choices", ["AB", "ABCD"])
def test_unrelated_exams_are_rejected_by_their_keys(choices):
    first, second = (
        build_keyed_exam(draw_outcomes("2pl", 300, 30, seed), choices, np.random.default_rng(seed))
        for seed in (1, 2)
    )
    with pytest.raises(InputError, match=r"anchors\.item_ids.*30 item ids.*another key"):
        equate_exam(second, calibrate_exam(first))


@pytest.mark.parametrize("examinee_count", [50, 300, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_unrelated_scored_exams_are_rejected_by_their_difficulties(examinee_count, seed):
    first, second = (
        read_exam(to_wide_csv(draw_outcomes("2pl", size, 30, [seed, index])), codes=CODES)
        for index, size in enumerate((500, examinee_count))
    )
    with pytest.raises(InputError, match=r"anchors\.item_ids.*difficulties do not match"):
        equate_exam(second, calibrate_exam(first))


def test_item_ids_select_the_common_items_of_exams_that_share_all_ids():
    rng = np.random.default_rng(0)
    first, second = draw_parameters("2pl", 40, rng), draw_parameters("2pl", 40, rng)
    second.nodes[:, :10] = first.nodes[:, :10]
    reference = calibrate_exam(read_exam(to_wide_csv(simulate(first, 2000, rng)[0]), codes=CODES))
    exam = read_exam(to_wide_csv(simulate(second, 2000, rng, 0.5)[0]), codes=CODES)
    with pytest.raises(InputError, match="difficulties do not match"):
        equate_exam(exam, reference)
    analysis = equate_exam(exam, reference, item_ids=[f"q{number}" for number in range(10)])
    assert get_section_summary(analysis).equating.mean == pytest.approx(0.5, abs=0.1)


def test_kolen_and_brennans_forms_link_as_in_a_concurrent_calibration():
    reference = calibrate_exam(read_exam(get_data_path("kb36/form_y.csv")))
    analysis = equate_exam(read_exam(get_data_path("kb36/form_x.csv")), reference)
    equating = get_section_summary(analysis).equating
    assert (equating.mean, equating.sd) == pytest.approx((-0.370, 0.934), abs=0.03)
    assert "weak_link" not in get_warning_codes(analysis)


def read_with_points(points, items=None):
    return read_exam(
        to_wide_csv(draw_outcomes("propensity", 300, 10)), items, codes=CODES, points=points
    )


@pytest.mark.parametrize(
    ("earlier_points", "points"),
    [
        ({"wrong": -1}, {}),
        ({}, {"wrong": -0.25}),
        ({"wrong": -0.25}, {"wrong": -1 / 3}),
        ({}, {"blank": 0.25}),
        ({"wrong": -1}, {"correct": 4, "wrong": -1}),
    ],
)
def test_a_change_of_penalty_is_rejected_unless_it_is_allowed(earlier_points, points):
    reference, exam = calibrate_exam(read_with_points(earlier_points)), read_with_points(points)
    for anchors in ({}, {"item_ids": ["q0", "q1", "q2", "q3"]}):
        with pytest.raises(InputError, match=r"anchors\.allow_points_change.*penalty.*'q0'"):
            equate_exam(exam, reference, **anchors)
    with pytest.raises(InputError, match=r"calibration_id.*penalty of item 'q0'.*`anchors`"):
        run_analysis(exam, reference, calibration_id="frozen")
    equating = get_section_summary(equate_exam(exam, reference, allow_points_change=True)).equating
    assert equating.mean == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(
    ("earlier_points", "points"),
    [
        ({"wrong": -0.25}, {"correct": 4, "wrong": -1}),
        ({"wrong": -0.25}, {"blank": 0.2}),
        ({"wrong": -0.33}, {"wrong": -1 / 3}),
        ({}, {"correct": 2}),
    ],
)
def test_points_with_the_same_incentive_to_guess_are_accepted(earlier_points, points):
    reference = calibrate_exam(read_with_points(earlier_points))
    equating = get_section_summary(equate_exam(read_with_points(points), reference)).equating
    assert equating.mean == pytest.approx(0, abs=0.02)
    frozen = run_analysis(read_with_points(points), reference, calibration_id="frozen")
    assert "points_differ" in get_warning_codes(frozen)


def test_a_change_of_one_anchors_penalty_is_rejected():
    items = "item_id,points_wrong\n" + "".join(f"q{n},{-(n == 7)}\n" for n in range(10))
    with pytest.raises(InputError, match="penalty of anchor item 'q7'"):
        equate_exam(read_with_points({}, items), calibrate_exam(read_with_points({})))


@pytest.mark.parametrize("exemption", [None, "annulled", "pretest", "no parameters"])
def test_a_frozen_job_checks_the_penalty_of_each_scored_item_with_parameters(exemption):
    reference = calibrate_exam(read_with_points({}))
    if exemption == "no parameters":
        items = reference.sections["all"].items
        items[7] = items[7].model_copy(update={"proficiency": None})
    items_csv = "item_id,points_wrong,annulled,pretest\n" + "".join(
        f"q7,-1,{exemption == 'annulled'},{exemption == 'pretest'}\n" if n == 7 else f"q{n},0,,\n"
        for n in range(10)
    )
    exam = read_with_points({}, items_csv)
    if exemption:
        frozen = run_analysis(exam, reference, calibration_id="frozen")
        assert np.isfinite(frozen.sections["all"]["proficiency"]).all()
    else:
        with pytest.raises(InputError, match="penalty of item 'q7'"):
            run_analysis(exam, reference, calibration_id="frozen")
