"""Standards, announced forms, and jobs that pass on a standard."""

import math

import numpy as np
import pytest
from scipy.special import logit

from examlens.core.settings import Settings
from tests.support.client import expect_json
from tests.support.exams import to_wide_csv
from tests.support.in_process import serve_in_process
from tests.support.simulation import rated
from tests.support.simulation.raters import simulate_ratings
from tests.support.standards import KnownBank, compute_expected_mark, create_bank

DRY_RUN = {"dry_run": True}
MODELS_AND_PENALTIES = [
    ("1pl", 0),
    ("2pl", 0),
    ("3pl", 0),
    ("3pl", -0.25),
    ("propensity", -0.3333),
    ("omission", -0.25),
]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serve_in_process(Settings(data_dir=tmp_path_factory.mktemp("data"))) as client:
        yield client


def get_raw_cuts(results):
    return results.get_summary()["sections"]["all"]["raw_cuts"]


def get_passes(results):
    return results.get_table()["passed"].to_list()


def assert_passes_follow(results, raw_cuts):
    table = results.get_table()
    assert table["all_raw_cut"].to_numpy() == pytest.approx(raw_cuts)
    passed = table["passed"].to_numpy()
    assert (passed == (table["score"].to_numpy() > np.asarray(raw_cuts) - 1e-6)).all()
    assert 0 < passed.mean() < 1


@pytest.mark.parametrize(("model", "wrong_points"), MODELS_AND_PENALTIES)
def test_a_job_applies_the_raw_cut_that_its_form_announces(api, model, wrong_points):
    bank = KnownBank(api, model, wrong_points=wrong_points)
    bank.set_standard(-0.4)
    form = bank.post("forms", item_ids=bank.item_ids)
    step = 1 / round(-1 / wrong_points) if wrong_points else 1
    expected_score = bank.compute_expected_points(-0.4, -step * bool(wrong_points)).sum()
    raw_cut = form["raw_cuts"]["pass"]
    assert raw_cut == pytest.approx(math.ceil(expected_score / step) * step)
    (point,) = (point for point in form["curves"] if point["proficiency"] == -0.4)
    assert point["expected_score"] == pytest.approx(expected_score, abs=1e-3)
    assert raw_cut in [row["score"] for row in form["score_table"]]

    dataset = bank.upload(bank.draw_outcomes(1500))
    for is_frozen in (False, True):
        results = bank.run_job(dataset, is_frozen)
        assert get_raw_cuts(results) == [raw_cut]
        assert_passes_follow(results, raw_cut)
    prediction = form["predicted_accuracy"]["pass"]
    assert np.mean(get_passes(results)) == pytest.approx(
        prediction["expected_pass_share"], abs=0.04
    )
    (decision,) = results.get_summary()["sections"]["all"]["decisions"]
    assert decision["cut_score"] == raw_cut
    assert decision["accuracy"] == pytest.approx(prediction["accuracy"], abs=0.015)

    request = {"item_count": 20, "maximize_at": [0], "time_limit_seconds": 5}
    assert bank.post("assemblies", 202, **request)["forms"][0]["raw_cuts"] == {"pass": raw_cut}


@pytest.mark.parametrize("rated_model", ["gpcm", "grm"])
def test_rated_items_have_standards_and_raw_cuts(api, rated_model):
    steps = {f"q{n}": [n / 4 - 2, n / 4 - 1, n / 4 + 0.5] for n in range(8)}
    items = [
        {"item_id": item_id, "max_score": 3, "proficiency": {"a": 1.3, "b_steps": b_steps}}
        for item_id, b_steps in steps.items()
    ]
    bank = create_bank(api, {"all": {"model": "2pl", "rated_model": rated_model, "items": items}})
    path = f"/v1/banks/{bank['id']}"
    marks = {name: compute_expected_mark(rated_model, 1.3, b, 0.3) for name, b in steps.items()}
    body = {"name": "pass", "method": "angoff", "ratings": {"Ada": marks}}
    standard = expect_json(api.post(f"{path}/standards", json=body), 201)
    assert standard["proficiency"] == pytest.approx(0.3, abs=1e-6)

    body = {"name": "merit", "method": "bookmark", "placements": {"Ada": "q3"}}
    assert "from 1 to 3" in str(expect_json(api.post(f"{path}/standards", json=body), 422))
    body["placements"] = {"Ada": {"item_id": "q3", "step": 2}}
    cut = expect_json(api.post(f"{path}/standards", json=body), 201)["proficiency"]
    probabilities = rated.compute_probabilities(rated_model, 1.3, steps["q3"], np.array([cut]))
    assert probabilities[2:].sum() == pytest.approx(0.67, abs=1e-6)

    form = expect_json(api.post(f"{path}/forms", json={"item_ids": list(steps)}), 201)
    assert form["raw_cuts"]["pass"] == math.ceil(sum(marks.values()))
    assert len(form["ordered_items"]) == 24
    rng = np.random.default_rng(0)
    truth = rated.RatedParameters(rated_model, [(1.3, b_steps) for b_steps in steps.values()])
    responses = to_wide_csv(truth.draw(rng.normal(size=60), rng))
    dataset = api.create_dataset(responses, "item_id,max_score\n" + ",3\n".join([*steps, ""]))
    settings = {"calibration_id": bank["calibration_id"], "pass_rule": {"standard": "pass"}}
    assert_passes_follow(api.run_job(dataset, **settings), form["raw_cuts"]["pass"])


@pytest.mark.parametrize(("model", "wrong_points"), MODELS_AND_PENALTIES)
def test_angoff_ratings_at_a_proficiency_recover_it(api, model, wrong_points):
    bank = KnownBank(api, model, wrong_points=wrong_points)
    ratings = dict(zip(bank.item_ids, bank.compute_expected_points(-0.7, 0), strict=True))
    standard = bank.post("standards", name="pass", method="angoff", ratings={"Ada": ratings})
    assert standard["proficiency"] == pytest.approx(-0.7, abs=1e-3)
    assert standard["panel"]["standard_error"] is None
    assert standard["panel"]["panelists"][0]["difficulty_correlation"] == pytest.approx(1)


@pytest.mark.parametrize("rating_sum", [7, 11, 12, 15])
def test_an_integer_sum_of_ratings_is_the_raw_cut(api, rating_sum):
    bank = KnownBank(api)
    ratings = {"Ada": dict.fromkeys(bank.item_ids, rating_sum / 20)}
    bank.post("standards", name="pass", method="angoff", ratings=ratings)
    assert bank.post("forms", item_ids=bank.item_ids)["raw_cuts"] == {"pass": rating_sum}


def test_an_angoff_panel_has_an_error_and_outliers(api):
    bank, cuts = KnownBank(api), np.linspace(-0.7, -0.3, 9)

    def run_panel(panelist_cuts):
        ratings = {
            f"p{index}": dict(zip(bank.item_ids, bank.compute_expected_points(cut), strict=True))
            for index, cut in enumerate(panelist_cuts)
        }
        body = {"name": "pass", "method": "angoff", "ratings": ratings}
        return bank.post("standards", 200, DRY_RUN, **body)["panel"]

    panel, divided_panel = run_panel(cuts), run_panel([*cuts, 1.0])
    assert [row["proficiency"] for row in panel["panelists"]] == pytest.approx(cuts, abs=2e-3)
    assert panel["standard_error"] == pytest.approx(cuts.std(ddof=1) / 3, rel=0.02)
    assert not any(row["is_outlier"] for row in panel["panelists"])
    assert [row["panelist"] for row in divided_panel["panelists"] if row["is_outlier"]] == ["p9"]
    assert divided_panel["agreement"] < 0.9 < panel["agreement"]
    assert api.list_all(f"{bank.path}/standards") == []


def test_a_bookmark_is_the_median_location(api):
    bank = KnownBank(api, "3pl")
    a, d, c = bank.parameters.nodes[0].T
    locations = (logit((0.67 - c) / (1 - c)) - d) / a
    pages = bank.post("forms", 200, DRY_RUN, item_ids=bank.item_ids)["ordered_items"]
    assert [page["item_id"] for page in pages] == [f"q{n}" for n in locations.argsort()]
    assert [page["proficiency"] for page in pages] == pytest.approx(np.sort(locations), abs=3e-3)
    placements = {f"p{n}": pages[page]["item_id"] for n, page in enumerate([7, 8, 9, 9, 10, 11, 8])}
    standard = bank.post("standards", name="pass", method="bookmark", placements=placements)
    assert standard["proficiency"] == pytest.approx(np.sort(locations)[9], abs=1e-6)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"method": "direct"}, "requires `proficiency`"),
        ({"method": "direct", "proficiency": 24}, "not a score"),
        ({"method": "direct", "proficiency": 0, "section": "law"}, "sections: all"),
        ({"method": "angoff", "ratings": {"Ada": {"q1": 70}}}, "probability from 0 to 1, got 70"),
        ({"method": "angoff", "ratings": {"Ada": {"q1": 0.5}, "Ben": {"q2": 0.5}}}, "missing"),
        ({"method": "angoff", "ratings": {"Ada": {"x": 0.5}}}, "'x' is not in the bank"),
        ({"method": "angoff", "ratings": {"Ada": {"q1": 0.01}}}, "ranges only from"),
        ({"method": "bookmark", "placements": {"A": "q1"}, "response_probability": 0.05}, "cross"),
    ],
)
def test_invalid_judgments_are_rejected(api, body, message):
    assert message in str(KnownBank(api, "3pl").post("standards", 422, name="pass", **body))


def test_standards_and_forms_are_immutable_idempotent_and_audited(api):
    bank = KnownBank(api)
    bodies = {
        "standards": {"name": "pass", "method": "direct", "proficiency": 0},
        "forms": {"item_ids": bank.item_ids},
    }
    for collection, body in bodies.items():
        headers = {"Idempotency-Key": f"{collection}-1"}
        record = bank.post(collection, headers=headers, **body)
        assert bank.post(collection, headers=headers, **body) == record
        assert api.list_all(f"{bank.path}/{collection}") == [record]
        assert expect_json(api.get(f"{bank.path}/{collection}/{record['id']}")) == record
        KnownBank(api).post(collection, 422, headers=headers, **body)
    bank.post("standards", 409, **bodies["standards"] | {"proficiency": 1})
    entries = api.list_all("/v1/audit", subject_id=bank.bank["id"])
    assert [entry["action"] for entry in entries[:2]] == [
        "bank_form_announced",
        "bank_standard_set",
    ]


def test_a_job_needs_a_standard_of_its_bank(api):
    bank = KnownBank(api)
    bank.set_standard(0)
    dataset, anchors = bank.upload(bank.draw_outcomes(30)), {"bank_id": bank.bank["id"]}
    response = api.submit_job(dataset, pass_rule={"standard": "pass"})
    assert "requires `anchors.bank_id`" in str(expect_json(response, 422))
    response = api.submit_job(dataset, anchors=anchors, pass_rule={"standard": "merit"})
    assert "it has pass" in str(expect_json(response, 422))
    rule = {"standard": "pass", "cuts": {"all": {"proficiency": -3}}}
    results = bank.run_job(dataset, True, pass_rule=rule)
    assert get_raw_cuts(results) == [math.ceil(bank.compute_expected_points(0).sum())]


def test_each_form_of_a_sitting_has_its_own_raw_cut(api):
    bank = KnownBank(api, item_count=30)
    bank.set_standard(0)
    order = bank.compute_expected_points(0).argsort()
    outcomes, raw_cuts = bank.draw_outcomes(200), np.zeros(200)
    for examinees, indices in ((slice(0, 120), order[:18]), (slice(120, 200), order[12:])):
        outcomes[np.setdiff1d(order, indices), examinees] = 0
        form = bank.post("forms", item_ids=[f"q{index}" for index in indices])
        raw_cuts[examinees] = form["raw_cuts"]["pass"]
    results = bank.run_job(bank.upload(outcomes))
    assert_passes_follow(results, raw_cuts)
    assert get_raw_cuts(results) == [raw_cuts[0], raw_cuts[-1]]
    assert f"{raw_cuts[0]:g} to {raw_cuts[-1]:g}, by form" in results.get("report").text
    page = results.get("candidate-reports", examinee_id="199").text
    assert f"<td>{raw_cuts[-1]:g}</td>" in page

    sheets = [
        {"examinee_id": str(n), "answers": dict(zip(bank.item_ids, map(str, marks), strict=True))}
        for n, marks in enumerate(outcomes.T)
    ]
    path = f"/v1/calibrations/{results.job['calibration_id']}/scores"
    live_rows = expect_json(api.post(path, json={"examinees": sheets}))["data"]
    assert [row["passed"] for row in live_rows] == get_passes(results)


def test_new_items_enter_the_raw_cut_with_the_jobs_estimates(api):
    bank = KnownBank(api, item_count=30)
    bank.set_standard(-0.5)
    item_ids = [*bank.item_ids[:15], *(f"new{n}" for n in range(15))]
    (raw_cut,) = get_raw_cuts(bank.run_job(bank.upload(bank.draw_outcomes(3000), item_ids)))
    assert -0.2 < raw_cut - bank.compute_expected_points(-0.5).sum() < 1.2


@pytest.mark.parametrize("annulled_items", ["credit_all", "drop"])
def test_annulling_items_keeps_the_standard(api, annulled_items):
    bank = KnownBank(api)
    bank.set_standard(-0.3)
    bank.post("forms", item_ids=bank.item_ids)
    dataset = bank.upload(bank.draw_outcomes(300), annulled_items=annulled_items)
    passes_before = get_passes(bank.run_job(dataset))
    changes = [{"item_id": f"q{n}", "annulled": True} for n in range(3)]
    body = {"reason": "Misprints", "changes": changes}
    revision = expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=body), 201)
    results = bank.run_job(dataset)
    credit = 3 * (annulled_items == "credit_all")
    assert_passes_follow(results, math.ceil(bank.compute_expected_points(-0.3)[3:].sum()) + credit)
    changed_count = np.not_equal(passes_before, get_passes(results)).sum()
    assert revision["impact"]["results"]["changed_count"] == changed_count > 0


def test_an_announced_raw_cut_outlives_changes_to_the_bank(api):
    bank = KnownBank(api)
    bank.set_standard(0)
    raw_cut = bank.post("forms", item_ids=bank.item_ids)["raw_cuts"]["pass"]
    easier_items = [
        {"item_id": item_id, "proficiency": {"a": a, "b": -d / a - 0.6}}
        for item_id, (a, d, _) in zip(bank.item_ids, bank.parameters.nodes[0], strict=True)
    ]
    bank.post("items", items=easier_items)
    new_raw_cut = bank.post("forms", 200, DRY_RUN, item_ids=bank.item_ids)["raw_cuts"]["pass"]
    assert new_raw_cut == math.ceil(bank.compute_expected_points(0.6).sum()) > raw_cut
    dataset = bank.upload(bank.draw_outcomes(50))
    assert get_raw_cuts(bank.run_job(dataset, is_frozen=True)) == [raw_cut]
    bank.post("forms", item_ids=bank.item_ids)
    assert get_raw_cuts(bank.run_job(dataset, is_frozen=True)) == [new_raw_cut]


def test_a_pass_needs_each_sections_standard_and_each_minimum(api):
    item_ids = {name: [f"{name}{n}" for n in range(10)] for name in ("law", "safety")}
    node = {"a": 1, "b": 0}
    sections = {
        name: {
            "model": "1pl",
            "population": {},
            "items": [{"item_id": item_id, "proficiency": node} for item_id in ids],
        }
        for name, ids in item_ids.items()
    }
    bank = create_bank(api, sections)
    for section, proportion in (("law", 0.35), ("safety", 0.65)):
        body = {"name": "pass", "method": "direct", "section": section}
        body["proficiency"] = logit(proportion)
        expect_json(api.post(f"/v1/banks/{bank['id']}/standards", json=body), 201)
    all_item_ids = [*item_ids["law"], *item_ids["safety"]]
    expect_json(api.post(f"/v1/banks/{bank['id']}/forms", json={"item_ids": all_item_ids}), 422)
    scores = np.array([(4, 8), (5, 7), (3, 10), (10, 6), (4, 7), (10, 0)])
    marks = (np.arange(10) < scores[:, :, None]).reshape(-1, 20).T.astype(int).astype(str)
    marks[10:, -1] = ""
    dataset = api.create_dataset(to_wide_csv(marks, all_item_ids))
    rule = {"standard": "pass", "minimums": {"score": 12}}
    results = api.run_job(dataset, calibration_id=bank["calibration_id"], pass_rule=rule)
    assert get_passes(results) == [True, True, False, False, False, False]
    assert "You missed the minimum" in results.get("candidate-reports", examinee_id="5").text
    assert api.delete(f"/v1/datasets/{dataset['id']}/examinees/0").is_success
    summary = results.get_summary()
    assert [summary["sections"][name]["raw_cuts"] for name in item_ids] == [[4], [7]]


def test_an_amendment_passes_only_those_whom_one_version_passes(api):
    bank = KnownBank(api)
    bank.set_standard(-0.3)
    dataset = bank.upload(bank.draw_outcomes(300), annulled_items="drop")
    settings = {"is_frozen": True, "steps": ["scoring", "profiles"]}
    settings["accepted"] = dict.fromkeys(bank.item_ids, "Reviewed")
    before = bank.run_job(dataset, **settings)
    body = {"job_id": before.job["id"], "reason": "Approved"}
    publication = expect_json(api.post("/v1/publications", json=body), 201)
    changes = [{"item_id": f"q{n}", "annulled": True} for n in range(4)]
    body = {"reason": "Misprints", "changes": changes}
    expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=body), 201)
    after, path = bank.run_job(dataset, **settings), f"/v1/publications/{publication['id']}"
    assert get_raw_cuts(after) < get_raw_cuts(before)
    body = {"job_id": after.job["id"], "reason": "Misprints", "no_detriment": True}
    expect_json(api.post(f"{path}/amendments", json=body), 201)
    official_passes = [row["passed"] for row in api.list_all(f"{path}/examinees")]
    assert official_passes == np.logical_or(get_passes(before), get_passes(after)).tolist()


def test_an_exam_with_raters_passes_on_a_standard(api):
    exam = simulate_ratings(300, severities=np.linspace(-0.5, 0.5, 4), choice_count=10)
    items = "item_id,max_score\nessay1,5\nessay2,5\n" + "".join(f"q{n},\n" for n in range(1, 11))
    dataset = api.create_dataset(exam.format_responses(), items, ratings=exam.format_ratings())
    body = {"name": "bank", "job_id": api.run_job(dataset, model="2pl").job["id"]}
    bank = expect_json(api.post("/v1/banks", json=body), 201)
    path = f"/v1/banks/{bank['id']}"
    body = {"name": "pass", "method": "direct", "proficiency": 0}
    expect_json(api.post(f"{path}/standards", json=body), 201)
    item_ids = [item["item_id"] for item in api.list_all(f"{path}/items")]
    form = expect_json(api.post(f"{path}/forms", json={"item_ids": item_ids}), 201)
    results = api.run_job(dataset, anchors={"bank_id": bank["id"]}, pass_rule={"standard": "pass"})
    assert_passes_follow(results, form["raw_cuts"]["pass"])
    assert np.mean(get_passes(results)) == pytest.approx(0.5, abs=0.12)
