"""The standard error of a link, against simulated chains whose true parameters are known."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

from examlens.analysis.grading.gate import find_gate_failures
from examlens.schemas.calibration import CalibrationDocument
from tests.support.exams import (
    CODES,
    draw_parameters,
    get_fitted_parameters,
    get_section_summary,
    get_warning_codes,
    read_exam,
    run_analysis,
    simulate,
    to_wide_csv,
)

ANCHORS = {"calibration_id": "earlier"}
FORM_LENGTH, ANCHOR_COUNT = 30, 12
CHAINS = [(600, 45, 600), (600, 600, 600), (1000, 100, 50, 600), (60, 600), (600, 50, 600)]


@dataclass
class SimulatedLink:
    exam: object
    analysis: object
    true_mean: float
    location_error: float
    log_scale_error: float

    @property
    def equating(self):
        return get_section_summary(self.analysis).equating


def compute_expected_score(nodes, theta):
    slopes, intercepts, lower_asymptotes = nodes[-1].T
    return np.sum(lower_asymptotes + (1 - lower_asymptotes) * expit(slopes * theta + intercepts))


def find_theta(nodes, expected_score):
    return brentq(lambda theta: compute_expected_score(nodes, theta) - expected_score, -8, 8)


def simulate_chain(
    sizes, seed, model="2pl", anchor_count=ANCHOR_COUNT, form_length=FORM_LENGTH, mean_sd=0.3
):
    """Return the first calibration and each link. A form shares items only with its predecessor."""
    rng = np.random.default_rng(seed)
    new_item_count = form_length - anchor_count
    pool = draw_parameters(model, form_length + new_item_count * len(sizes), rng)
    calibrations, links = [], []
    for index, size in enumerate(sizes):
        items = range(index * new_item_count, index * new_item_count + form_length)
        form, true_mean = (
            replace(pool, nodes=pool.nodes[:, items]),
            rng.normal(0, mean_sd) * (index > 0),
        )
        outcomes, theta = simulate(form, size, rng, true_mean)
        exam = read_exam(to_wide_csv(outcomes, [f"q{number}" for number in items]), codes=CODES)
        if index == 0:
            analysis = run_analysis(exam, model=model, steps=["calibration"])
            base_mean, base_sd = theta[-1].mean(), theta[-1].std()
        else:
            analysis = run_analysis(exam, calibrations[-1], anchors=ANCHORS, steps=["calibration"])
            # True-score equating: map a true proficiency to the estimated form's scale.
            estimated = get_fitted_parameters(analysis, items).nodes
            varies = estimated[-1, :, 0] != 0
            low, middle, high = (
                find_theta(
                    estimated[:, varies], compute_expected_score(form.nodes[:, varies], point)
                )
                for point in true_mean + np.array([-1, 0, 1])
            )
            location_error = middle - (true_mean - base_mean) / base_sd
            log_scale_error = np.log((high - low) / 2 * base_sd)
            links.append(SimulatedLink(exam, analysis, true_mean, location_error, log_scale_error))
        calibrations.append(analysis.result.calibration)
    return calibrations[0], links


@pytest.fixture(scope="module")
def chains():
    """Twenty chains of each design, for a total of 200 links."""
    return {
        sizes: [simulate_chain(sizes, [index, seed])[1] for seed in range(20)]
        for index, sizes in enumerate(CHAINS)
    }


def test_the_95_percent_intervals_of_the_link_and_the_mean_cover_the_truth(chains):
    links = [link for design in chains.values() for chain in design for link in chain]
    link_z = [link.location_error / link.equating.link_se for link in links]
    mean_z = [(link.equating.mean - link.true_mean) / link.equating.mean_se for link in links]
    assert len(links) == 200
    assert 0.9 <= np.mean(np.abs(link_z) < 1.96) <= 0.98
    assert 0.9 <= np.mean(np.abs(mean_z) < 1.96) <= 0.98


@pytest.mark.parametrize(("sizes", "mean_sd"), [((60, 600), 0.8), ((600, 45), 0.3)])
def test_the_link_error_matches_the_scatter_where_a_sitting_is_small(sizes, mean_sd):
    links = [simulate_chain(sizes, [9, seed], mean_sd=mean_sd)[1][0] for seed in range(150)]
    link_z = [link.location_error / link.equating.link_se for link in links]
    assert np.sqrt(np.mean(np.square(link_z))) == pytest.approx(1, abs=0.15)


def test_a_chain_through_a_small_sample_does_not_bias_the_scale_unit(chains):
    last_links = [chain[-1] for sizes in CHAINS if min(sizes[1:]) < 100 for chain in chains[sizes]]
    assert abs(np.mean([link.log_scale_error for link in last_links])) < 0.03
    assert np.mean([link.equating.sd for link in last_links]) == pytest.approx(1, abs=0.03)


def test_only_the_link_through_a_small_sample_blocks_release(chains):
    assert all(
        "weak_link" in get_warning_codes(chain[-1].analysis) for chain in chains[600, 45, 600]
    )
    for chain in chains[600, 600, 600]:
        assert "weak_link" not in get_warning_codes(chain[-1].analysis)
    weak = chains[600, 45, 600][0][-1]
    frozen = run_analysis(weak.exam, weak.analysis.result.calibration, calibration_id="weak")
    assert "section all cannot be trusted (weak_link)" in find_gate_failures(
        frozen.result.summary, "reject"
    )


@pytest.mark.parametrize("model", ["1pl", "2pl", "3pl", "propensity"])
def test_a_small_cohort_on_well_calibrated_anchors_is_not_blocked(model):
    _, (link,) = simulate_chain((2000, 45), 0, model, anchor_count=20, form_length=50)
    assert "weak_link" not in get_warning_codes(link.analysis)
    # With fewer examinees than items, the information matrix gives no standard errors.
    assert 0 < link.equating.link_se < 0.1 < link.equating.mean_se < 0.25
    assert 0 < link.equating.sd_se < 0.2


def strip_fields(calibration, node_fields=(), section_fields=()):
    """Remove the precision fields that version 0.3.0 added, and the listed fields."""
    document = calibration.model_dump()
    for name in ("link", *section_fields):
        del document["sections"]["all"][name]
    for item in document["sections"]["all"]["items"]:
        for name in ("examinee_count", "information", "link_se", "link_scale_se", *node_fields):
            (item["proficiency"] or {}).pop(name, None)
    return CalibrationDocument(**document)


@pytest.mark.parametrize("has_mean_se", [True, False])
def test_a_link_to_an_equated_calibration_in_the_earlier_format_inherits_its_error(has_mean_se):
    _, (small, large) = simulate_chain((600, 45, 600), 1)
    reference = strip_fields(small.analysis.result.calibration).model_dump()
    if not has_mean_se:
        reference["sections"]["all"]["population"]["proficiency"]["mean_se"] = None
    analysis = run_analysis(large.exam, CalibrationDocument(**reference), anchors=ANCHORS)
    assert 0.9 < get_section_summary(analysis).equating.link_se / large.equating.link_se < 1.6
    assert "weak_link" in get_warning_codes(analysis)


def test_imported_parameters_without_errors_get_a_link_error_from_their_scatter():
    link_errors = []
    for reference_size in (5000, 60):
        base, (link,) = simulate_chain((reference_size, 3000), 2)
        imported = strip_fields(base, ("a_se", "b_se"), ("examinee_count",))
        link_errors.append(
            get_section_summary(run_analysis(link.exam, imported, anchors=ANCHORS)).equating.link_se
        )
    assert 0 < link_errors[0] < 0.025
    assert link_errors[1] > 0.05


def test_each_node_stores_the_precision_of_its_estimation_sample():
    base, (link,) = simulate_chain((2000, 500), 3)
    reference = {item.item_id: item.proficiency for item in base.sections["all"].items}
    equated = link.analysis.result.calibration.sections["all"]
    assert (equated.link.se, equated.link.base_examinee_count) == (link.equating.link_se, 2000)
    fixed_ids = {anchor.item_id for anchor in link.equating.anchors if anchor.held}
    assert len(fixed_ids) >= 10
    for item in equated.items:
        node = item.proficiency
        if item.item_id in fixed_ids:
            assert (node.examinee_count, node.link_se) == (2000, 0)
            assert node.information == reference[item.item_id].information
        else:
            assert node.examinee_count == 500
            assert node.link_se > equated.link.se
        # With the trait taken as known, the slope's error is somewhat below the marginal one.
        assert 0.6 < np.sqrt(np.linalg.inv(node.information)[0, 0]) / node.a_se < 1.05


def test_a_small_cohort_that_is_far_more_homogeneous_gets_a_smaller_sd():
    rng = np.random.default_rng(4)
    form = draw_parameters("2pl", 40, rng)
    reference = run_analysis(
        read_exam(to_wide_csv(simulate(form, 2000, rng)[0]), codes=CODES), model="2pl"
    )
    form.nodes[:, :, 0] *= 0.6
    exam = read_exam(to_wide_csv(simulate(form, 150, rng)[0]), codes=CODES)
    equating = get_section_summary(
        run_analysis(exam, reference.result.calibration, anchors=ANCHORS)
    ).equating
    assert equating.sd == pytest.approx(0.6, abs=0.12)
