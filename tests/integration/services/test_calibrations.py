import io

import numpy as np
import polars as pl
import pytest
from scipy import stats

from examlens import demo
from examlens.api import examples
from tests.support.client import expect_json
from tests.support.exams import (
    CODES,
    ROOT,
    draw_outcomes,
    get_data_path,
    get_enem_files,
    get_keyed_files,
    to_wide_csv,
)


def import_calibration(api, document):
    return expect_json(api.post("/v1/calibrations", json=document), 201)["id"]


def score_live(api, calibration_id, sheets, status=200, **fields):
    response = expect_json(
        api.post(f"/v1/calibrations/{calibration_id}/scores", json={"examinees": sheets, **fields}),
        status,
    )
    return response["data"] if status == 200 else response["detail"]


def parse_sheets(csv, count):
    rows = pl.read_csv(io.BytesIO(csv), infer_schema=False, n_rows=count).rows(named=True)
    return [{"examinee_id": row.pop(next(iter(row))), "answers": row} for row in rows]


def drop_ranks(row):
    if not isinstance(row, dict):
        return row
    return {
        key: drop_ranks(value) for key, value in row.items() if key not in ("rank", "percentile")
    }


@pytest.fixture(scope="module")
def inep(either_api):
    rows = pl.read_csv(get_data_path("enem2019_ch/official_parameters.csv")).rows(named=True)
    section = {
        "model": "3pl",
        "items": [{"item_id": str(row.pop("item_id")), "proficiency": row} for row in rows],
        "grid": {"points": 40, "low": -4, "high": 4},
        "scale": {"slope": 112.31, "intercept": 501.489, "decimals": 1},
    }
    return import_calibration(either_api, {"sections": {"all": section}})


def test_enems_published_scores_are_reproduced(either_api, inep):
    results = either_api.run_job(
        either_api.create_dataset(*get_enem_files(), layout="string"), calibration_id=inep
    )
    published = pl.read_csv(get_data_path("enem2019_ch/official_scores.csv"))["scale_score"]
    gaps = (results.get_table()["all_scale_score"] - published).filter(published > 0).abs()
    assert (len(gaps), gaps.null_count()) == (7984, 0)
    assert gaps.max() <= 0.1 + 1e-9
    assert (results.job["calibration_id"], results.get_summary()["booklet_mixups"]) == (inep, [])


def test_an_item_outside_the_calibration_is_rejected_unless_annulled(either_api, inep):
    responses, items, booklets = get_enem_files()
    dataset = either_api.create_dataset(
        responses, items.read_bytes().replace(b"true", b"false"), booklets, layout="string"
    )
    problem = expect_json(either_api.submit_job(dataset, calibration_id=inep), 422)
    assert {fault["value"] for fault in problem["errors"]} == {"118067", "76955"}


def test_sheets_under_the_wrong_booklet_are_listed(api):
    responses, items, booklets = get_enem_files()
    sheets, published = (
        pl.read_csv(responses),
        pl.read_csv(get_data_path("enem2019_ch/official_scores.csv")),
    )
    is_swapped = (published["scale_score"] > 620) & (sheets["booklet"] == 507)
    mixed = sheets.with_columns(booklet=pl.when(is_swapped).then(509).otherwise("booklet"))
    summary = api.run_job(
        api.create_dataset(mixed.write_csv().encode(), items, booklets, layout="string")
    ).get_summary()
    listed = {int(mixup["examinee_id"]): mixup for mixup in summary["booklet_mixups"]}
    assert listed.keys() <= set(sheets["id"].filter(is_swapped))
    assert len(listed) == summary["booklet_mixup_count"] > 0.9 * is_swapped.sum() > 50
    assert {(mixup["booklet"], mixup["likely_booklet"]) for mixup in listed.values()} == {
        ("509", "507")
    }


def test_a_score_is_the_same_from_a_job_a_frozen_job_and_live_scoring(either_api):
    api, files = either_api, demo.simulate_demo(3000)
    settings = {"scale": {"slope": 100, "intercept": 500, "decimals": 2}, "cut_scores": [450, 600]}
    job = api.run_job(
        api.create_dataset(files.responses, files.items, points={"wrong": -1}), **settings
    )
    document = expect_json(api.get(f"/v1/calibrations/{job.job['calibration_id']}"))
    imported_calibration = import_calibration(api, document)
    assert expect_json(api.get(f"/v1/calibrations/{imported_calibration}")) == document

    late = pl.read_csv(io.BytesIO(files.responses), infer_schema=False, n_rows=1000).reverse()
    keys = pl.read_csv(io.BytesIO(files.items)).drop("section").reverse().write_csv().encode()
    dataset = api.create_dataset(late.write_csv().encode(), keys, points={"wrong": -1})
    frozen = api.run_job(
        dataset, calibration_id=imported_calibration, cut_scores=[450, 600]
    ).get_examinees()
    sheets = parse_sheets(files.responses, 1000)
    batch = score_live(api, imported_calibration, sheets, cut_scores=[450, 600])
    single_scores = [
        score_live(api, imported_calibration, [sheet], cut_scores=[450, 600])[0]
        for sheet in sheets[:30]
    ]
    expected = job.get_examinees()
    for row in (*frozen.values(), *batch, *single_scores):
        assert drop_ranks(row) == drop_ranks(expected[row["examinee_id"]])


@pytest.mark.parametrize("model", ["1pl", "3pl", "omission"])
def test_live_scoring_of_every_model_with_items_left_out(api, model):
    outcomes = draw_outcomes("propensity", 400, 12)
    outcomes[:5, ::3], outcomes[:, 1], outcomes[11] = 0, 0, 3 * (np.arange(400) != 1)
    job = api.run_job(api.create_dataset(csv := to_wide_csv(outcomes), codes=CODES), model=model)
    rows = score_live(api, job.job["calibration_id"], parse_sheets(csv, 400))
    assert list(map(drop_ranks, rows)) == list(map(drop_ranks, job.get_examinees().values()))
    assert rows[1]["absent"]


def test_live_scoring_takes_sets_of_letters(api):
    responses, items = get_keyed_files("medical_admission")
    job = api.run_job(api.create_dataset(responses, items))
    rows = score_live(api, job.job["calibration_id"], parse_sheets(responses.read_bytes(), 50))
    assert list(map(drop_ranks, rows)) == list(map(drop_ranks, job.get_examinees().values()))[:50]


def test_live_scoring_rejects_what_it_cannot_read(api):
    calibration = import_calibration(api, examples.CALIBRATION)
    assert score_live(api, calibration, examples.SCORING["examinees"])[0]["correct"] == 1

    def get_error_detail(*answers):
        return score_live(
            api,
            calibration,
            [{"examinee_id": "a", "answers": sheet_answers} for sheet_answers in answers],
            422,
        )

    assert "no item 'q3'" in get_error_detail({"q3": "A"})
    assert "examinees.0.answers.q1: undeclared code 'Z'" in get_error_detail({"q1": "Z"})
    assert "examinees.0.answers.q2: undeclared code '1'" in get_error_detail({"q1": "A", "q2": 1})
    assert "duplicate" in get_error_detail({"q1": "A"}, {"q1": "B"})
    assert "at most 1000" in get_error_detail(*[{"q1": "A"}] * 1001)
    score_live(api, "cal_none", examples.SCORING["examinees"], 404)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"proficiency": {"a": 1, "b": 0, "c": 0.2}}, "only 3pl"),
        ({"proficiency": {"a": 1, "b": 650}}, "standard normal"),
        ({"propensity": {"a": 1, "b": 0}}, "no propensity node"),
        ({}, "no `proficiency`"),
    ],
)
def test_an_invalid_calibration_is_rejected(api, item, cause):
    document = {"sections": {"all": {"model": "2pl", "items": [{"item_id": "q1", **item}]}}}
    assert cause in expect_json(api.post("/v1/calibrations", json=document), 422)["detail"]


def test_ranks_percentiles_and_cuts(api):
    dataset = api.create_dataset(to_wide_csv(draw_outcomes("2pl", 2000, 15)), codes=CODES)
    results = api.run_job(
        dataset, model="1pl", scale={"slope": 10, "intercept": 50}, cut_scores=[55]
    )
    table = results.get_table()
    # Under the 1PL, equal numbers correct must tie exactly.
    assert (
        table["all_rank"].to_list()
        == table["rank"].to_list()
        == stats.rankdata(-table["score"], "min").tolist()
    )
    assert table["percentile"].to_numpy() == pytest.approx(
        stats.percentileofscore(table["score"], table["score"], "mean")
    )
    normal = stats.norm.sf(0.5, table["all_proficiency"], table["all_proficiency_se"])
    assert table["all_probability_above_55"].to_numpy() == pytest.approx(normal, abs=0.02)
    reached = [
        row["sections"]["all"]["cuts"][0]["reached"] for row in results.get_examinees().values()
    ]
    assert reached == (table["all_scale_score"] >= 55).to_list()
    assert results.get_summary()["sections"]["all"]["cuts"] == [
        {"cut_score": 55, "reached_count": sum(reached)}
    ]


def test_a_section_that_cannot_be_fitted_is_ranked_on_its_score_and_has_no_cuts(api):
    results = api.run_job(api.create_dataset(b"id,q1,q2\na,1,0\nb,1,0\n"), cut_scores=[0])
    section = results.get_examinees()["a"]["sections"]["all"]
    assert (section["proficiency"], section["cuts"], section["rank"]) == (None, [], 1)
    assert results.get_summary()["sections"]["all"]["cuts"][0]["reached_count"] == 0


def test_a_frozen_job_on_another_key_is_rejected(api):
    dataset = api.create_dataset(b"id,q1,q2\na,A,B\nb,B,C\n", b"item_id,key\nq1,A\nq2,B\n")
    calibration = import_calibration(api, examples.CALIBRATION)
    (fault,) = expect_json(api.submit_job(dataset, calibration_id=calibration), 422)["errors"]
    assert (fault["value"], "calibrated with C" in fault["message"]) == ("q2", True)
    assert (
        score_live(api, calibration, [{"examinee_id": "a", "answers": {"q1": "E"}}])[0]["wrong"]
        == 1
    )


def test_each_remedy_for_a_revised_key_works_and_live_scoring_reports_it(either_api):
    api, files = either_api, [ROOT / "examples" / name for name in ("responses.csv", "items.csv")]
    dataset = api.create_dataset(*files, points={"wrong": -0.25})
    calibration = api.run_job(dataset).job["calibration_id"]

    def revise(**change):
        body = {"reason": "Appeal", "changes": [{"item_id": "q7", **change}]}
        expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=body), 201)

    def score_sheets(calibration_id):
        sheets = {"examinees": [{"examinee_id": "late", "answers": {"q7": "B"}}]}
        response = expect_json(api.post(f"/v1/calibrations/{calibration_id}/scores", json=sheets))
        return response["superseded"], [warning["code"] for warning in response["warnings"]]

    assert score_sheets(calibration) == (None, [])
    revise(key="B")
    superseded = {"revision": 2, "item_ids": ["q7"]}, ["key_superseded"]
    assert score_sheets(calibration) == superseded
    assert "q7" in expect_json(api.submit_job(dataset, calibration_id=calibration), 422)["detail"]

    api.run_job(dataset, calibration_id=calibration, revision=1)
    assert score_sheets(api.run_job(dataset, revision=1).job["calibration_id"]) == superseded
    equated = api.run_job(dataset, anchors={"calibration_id": calibration})
    assert equated.get_items()["q7"]["parameters"]["proficiency"]["a"] > 0.5
    assert score_sheets(equated.job["calibration_id"]) == (None, [])
    revise(key="C")
    assert score_sheets(calibration) == (None, [])
    revise(key="B", annulled=True)
    api.run_job(dataset, calibration_id=calibration)
    expect_json(api.get(f"/v1/datasets/{dataset['id']}"))
    assert api.delete(f"/v1/datasets/{dataset['id']}").status_code == 204
    assert score_sheets(calibration)[0] == {"revision": 4, "item_ids": ["q7"]}


def test_a_cut_in_points_is_rejected_in_live_scoring(api):
    calibration, sheets = (
        import_calibration(api, examples.CALIBRATION),
        examples.SCORING["examinees"],
    )
    assert "would pass everyone" in score_live(api, calibration, sheets, 422, cut_scores=[10])


def test_a_frozen_job_names_points_that_are_not_the_calibrations(api):
    files, points = [b"id,q1,q2\na,1,0\nb,0,1\nc,1,1\n"], {"wrong": -1}
    calibration = api.run_job(api.create_dataset(*files, points=points)).job["calibration_id"]

    def list_warning_codes(**options):
        results = api.run_job(api.create_dataset(*files, **options), calibration_id=calibration)
        return [warning["code"] for warning in results.get_summary()["sections"]["all"]["warnings"]]

    assert list_warning_codes(points=points) == []
    assert list_warning_codes(points={"correct": 2, "wrong": -2}) == ["points_differ"]
    response = api.submit_job(api.create_dataset(*files), calibration_id=calibration)
    assert "penalty of item 'q1'" in expect_json(response, 422)["detail"]
