from dataclasses import replace

import numpy as np
import pytest

from examlens.core.errors import InputError
from tests.support.exams import (
    CODES,
    draw_parameters,
    get_keyed_files,
    get_section_summary,
    read_exam,
    run_analysis,
    simulate,
    to_wide_csv,
)

ANCHORS = {"calibration_id": "last year"}


def simulate_two_years(model, seed, examinees=20_000, drift=0.0, drifting=(3,), mean_shift=0.5):
    """Simulate two forms of 40 items with 10 anchors. The second cohort's mean is `mean_shift`."""
    rng = np.random.default_rng(seed)
    bank = draw_parameters(model, 70, rng)

    def administer(items, shift):
        form = replace(bank, nodes=bank.nodes[:, items].copy())
        form.nodes[-1, drifting, 1] -= form.nodes[-1, drifting, 0] * drift * bool(shift)
        outcomes, theta = simulate(form, examinees, rng, shift)
        return read_exam(to_wide_csv(outcomes, [f"q{n}" for n in items]), codes=CODES), theta[-1]

    (first, old), (second, new) = administer(range(40), 0), administer(range(30, 70), mean_shift)
    return (
        run_analysis(first, model=model).result.calibration,
        second,
        (new - old.mean()) / old.std(),
    )


@pytest.mark.parametrize("model", ["1pl", "2pl", "3pl", "propensity", "omission"])
def test_a_shifted_cohort_is_placed_on_the_reference_scale(model):
    reference, exam, theta = simulate_two_years(model, 0)
    analysis = run_analysis(exam, reference, anchors=ANCHORS)
    summary = get_section_summary(analysis)
    assert (summary.model, summary.converged, summary.equating.drifted_items) == (model, True, [])
    assert summary.equating.mean == pytest.approx(0.5, abs=0.05)
    assert summary.equating.sd == pytest.approx(1, abs=0.05)
    joint = run_analysis(exam, reference, anchors=ANCHORS, estimator="eap_joint")
    assert np.mean(joint.sections["all"]["proficiency"] - theta) == pytest.approx(0, abs=0.05)
    fixed_node, reference_node = (
        analysis.result.items[0].parameters.proficiency,
        reference.sections["all"].items[30].proficiency,
    )
    assert (fixed_node.a, fixed_node.b, fixed_node.c) == pytest.approx(
        (reference_node.a, reference_node.b, reference_node.c)
    )
    frozen = run_analysis(exam, analysis.result.calibration, calibration_id="this year")
    assert (frozen.sections["all"]["proficiency"] == analysis.sections["all"]["proficiency"]).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("model", ["2pl", "propensity"])
def test_a_drifting_anchor_is_reported_and_does_not_bias_the_scale(model, seed):
    reference, exam, _ = simulate_two_years(model, seed, drift=0.8)
    equating = get_section_summary(run_analysis(exam, reference, anchors=ANCHORS)).equating
    assert equating.drifted_items == ["q33"]
    assert equating.mean == pytest.approx(0.5, abs=0.05)
    (drifted,) = (anchor for anchor in equating.anchors if anchor.drifted)
    assert (drifted.held, drifted.drift) == (False, pytest.approx(0.8, abs=0.2))


def test_a_drifting_anchor_stays_fixed_without_release_drifted():
    reference, exam, _ = simulate_two_years("2pl", 0, drift=0.8)
    equating = get_section_summary(
        run_analysis(exam, reference, anchors=ANCHORS | {"release_drifted": False})
    ).equating
    assert equating.drifted_items == ["q33"]
    assert all(anchor.held for anchor in equating.anchors)


@pytest.mark.parametrize(
    ("item_ids", "cause"),
    [
        (["q30", "q31", "q32"], "too few anchors: section 'all' has 3"),
        (["q30", "q31", "q32", "q33"], r"too few anchors are left.*q33"),
        (["q30", "q31", "q32", "q34", "q60"], "'q60'"),
    ],
)
def test_too_few_anchors_are_rejected(item_ids, cause):
    reference, exam, _ = simulate_two_years("2pl", 0, drift=1.5)
    with pytest.raises(InputError, match=cause):
        run_analysis(exam, reference, anchors=ANCHORS | {"item_ids": item_ids})


@pytest.mark.parametrize("model", ["2pl", "3pl", "propensity"])
def test_a_sheet_scores_the_same_in_a_weaker_cohort(model):
    rng = np.random.default_rng(1)
    truth = draw_parameters(model, 20, rng)
    reference = run_analysis(
        read_exam(to_wide_csv(simulate(truth, 5000, rng)[0]), codes=CODES), model=model
    )
    calibration = reference.result.calibration
    for _ in range(2):  # the second year is equated to the first, and the third to the second
        low_mean_exam = read_exam(to_wide_csv(simulate(truth, 5000, rng, -1)[0]), codes=CODES)
        anchors = ANCHORS | {"item_ids": [f"q{n}" for n in range(12)]}
        equated = run_analysis(low_mean_exam, calibration, anchors=anchors)
        frozen = run_analysis(
            low_mean_exam, reference.result.calibration, calibration_id="the base"
        )
        differences = equated.sections["all"]["proficiency"] - frozen.sections["all"]["proficiency"]
        assert get_section_summary(equated).equating.mean == pytest.approx(-1, abs=0.1)
        assert abs(differences.mean()) < 0.02
        calibration = equated.result.calibration


@pytest.mark.parametrize("model", ["1pl", "2pl", "3pl"])
def test_a_real_exam_equated_to_itself_has_no_drift(model):
    exam = read_exam(*get_keyed_files("credential"), codes={"not_presented": ["NA"]})
    equating = get_section_summary(
        run_analysis(exam, run_analysis(exam, model=model).result.calibration, anchors=ANCHORS)
    ).equating
    assert (equating.drifted_items, equating.mean) == ([], pytest.approx(0, abs=0.01))


def iter_links(replication_count, **settings):
    for seed in range(replication_count):
        reference, exam, theta = simulate_two_years("2pl", seed, **settings)
        yield (
            get_section_summary(
                run_analysis(exam, reference, anchors=ANCHORS, steps=["calibration"])
            ).equating,
            theta,
        )


@pytest.mark.parametrize(("examinees", "drift"), [(3000, -0.3), (3000, 0.3), (500, -0.8)])
def test_three_of_ten_anchors_that_move_do_not_bias_the_mean(examinees, drift):
    equatings = iter_links(30, examinees=examinees, drift=drift, drifting=(1, 4, 7))
    assert abs(np.mean([link.mean - theta.mean() for link, theta in equatings])) < 0.03


def test_link_errors_are_calibrated_and_stable_anchors_stay_fixed():
    equatings = [link for link, _ in iter_links(150, examinees=600)]
    for name, truth in (("mean", 0.5), ("sd", 1)):
        z = [(getattr(link, name) - truth) / getattr(link, f"{name}_se") for link in equatings]
        assert np.sqrt(np.mean(np.square(z))) == pytest.approx(1, abs=0.15)
    assert np.mean([len(link.drifted_items) for link in equatings]) / 10 < 0.01


def test_a_link_succeeds_with_too_few_propensity_anchors():
    reference, exam, _ = simulate_two_years("propensity", 0, examinees=3000)
    document = reference.model_dump()
    for item in document["sections"]["all"]["items"][32:]:
        item["propensity"] = None
    analysis = run_analysis(exam, type(reference)(**document), anchors=ANCHORS)
    equating = get_section_summary(analysis).equating
    assert (equating.propensity_linked, equating.mean) == (False, pytest.approx(0.5, abs=0.1))
    assert get_section_summary(analysis).correlation == pytest.approx(0.5, abs=0.1)
