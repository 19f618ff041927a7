"""The current examlens opens everything that a release stored. `writer` makes the fixtures."""

import html
import json
import re
from contextlib import ExitStack
from functools import cache

import pytest

from tests.released.deployment import start_upgraded_deployment
from tests.released.recording import RELEASE_DIRECTORIES, find_differences, send_request
from tests.support.client import Results, expect_json
from tests.support.infrastructure.servers import wait_until

IMMUTABLE_JOB_FIELDS = ("id", "dataset_id", "revision", "settings", "created_at")
RULE_SCORE_FIELDS = ("correct", "wrong", "blank", "score")
MODEL_SCORE_FIELDS = ("proficiency", "propensity", "scale_score")

only_c870fe0 = pytest.mark.parametrize("release", ["c870fe0"])
only_b62649a = pytest.mark.parametrize("release", ["b62649a"])


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def get_deployment(request, tmp_path_factory):
    """A function that starts one server for each release, on first use."""
    postgres = request.getfixturevalue("postgres") if request.param == "postgresql" else None
    with ExitStack() as stack:
        yield cache(
            lambda release: stack.enter_context(
                start_upgraded_deployment(release, tmp_path_factory.mktemp(release), postgres)
            )
        )


@pytest.fixture(params=RELEASE_DIRECTORIES)
def release(request):
    return request.param


@pytest.fixture
def deployment(get_deployment, release):
    return get_deployment(release)


def has_empty_elective(sheet):
    marks = [mark for item_id, mark in sheet["answers"].items() if re.fullmatch(r"e\d", item_id)]
    return bool(marks) and not any(marks) and any(sheet["answers"].values())


def drop_withheld_values(value, recorded):
    """Omit from `value` the fields that are withheld in `recorded`."""
    if not isinstance(recorded, dict):
        return value
    return {
        name: drop_withheld_values(value[name], field)
        for name, field in recorded.items()
        if field is not None and name != "withheld"
    }


def select_comparable_fields(deployment, exchange, body):
    """Omit from `body` what the workers change as they complete the unfinished jobs."""
    kind, unfinished = exchange["kind"], deployment.unfinished
    if kind == "jobs" or exchange["request"]["url"].startswith("/v1/jobs?"):
        jobs = [
            {name: job[name] for name in IMMUTABLE_JOB_FIELDS} if job["id"] in unfinished else job
            for job in body["data"]
        ]
        return body | {"data": jobs}
    if kind == "calibrations":
        return body | {"data": [row for row in body["data"] if row["job_id"] not in unfinished]}
    recorded_groups = exchange["reply"]["body"].get("data", []) if kind == "groups" else []
    if any(row["withheld"] for row in recorded_groups):
        # Since 0.3.0, `everyone` excludes a small group, instead of a second group being withheld.
        pairs = zip(body["data"], recorded_groups, strict=True)
        return {
            "data": [
                row if old["examinee_count"] < 5 else drop_withheld_values(row, old)
                for row, old in pairs
            ]
        }
    if kind == "live scores" and deployment.release == "c870fe0":
        # Since 0.2.0, an empty elective is an absence, which has a test of its own.
        pairs = zip(body["data"], exchange["request"]["json"]["examinees"], strict=True)
        return {"data": [row for row, sheet in pairs if not has_empty_elective(sheet)]}
    if kind == "live scores" and "warnings" in body:
        # Since 0.3.0, a weak link has a warning, which has a test of its own.
        return body | {"warnings": [row for row in body["warnings"] if row["code"] != "weak_link"]}
    return body


def assert_same_scores(deployment, results, recorded_job_id, fields=RULE_SCORE_FIELDS):
    expected_rows = deployment.get_recorded_scores(recorded_job_id)
    for actual, expected in zip(results.get_examinees().values(), expected_rows, strict=True):
        totals = {
            key: expected[key] for key in ("examinee_id", "absent", "correct", "score", "rank")
        }
        assert list(find_differences(totals, actual)) == []
        for name, section in expected["sections"].items():
            actual_section = actual["sections"][name]
            if (deployment.release, name) == ("c870fe0", "Elective") and actual_section["absent"]:
                assert section["correct"] == section["wrong"] == 0
            else:
                values = {field: section[field] for field in fields}
                assert list(find_differences(values, actual_section, "live scores", ".")) == []


def wait_for_results(deployment, job_name):
    job = deployment.api.get_job(deployment.jobs[job_name], wait=120)
    assert job["status"] == "succeeded", job
    return Results(deployment.api, job)


def predates_erasure(deployment, url):
    """Whether `url` is a result of a job whose statistics 0.2.0 kept after an erasure."""
    match = re.match(r"/v1/jobs/(\w+)/(summary|items|score-table|examinees/)", url)
    if deployment.release != "b62649a" or not match:
        return False
    job = deployment.get_recorded_body(f"/v1/jobs/{match[1]}")
    return job["dataset_id"] == deployment.datasets["mixed"]


def drop_recomputed_fields(body):
    """Keep what an erasure must not change: scores, parameters, conversions and settings."""
    if not isinstance(body, dict):
        return body
    if "data" in body:
        return body | {"data": list(map(drop_recomputed_fields, body["data"]))}
    if "examinee_id" in body:
        return body | {"profiles": None}
    if "form" in body:
        return body | {"examinee_count": None}
    if "provenance" in body:
        fields = ("model", "population", "scale", "converged", "warnings")
        sections = body["sections"].items()
        return {name: {field: section[field] for field in fields} for name, section in sections}
    return {field: body[field] for field in ("item_id", "key", "parameters") if field in body}


def test_an_examinee_erased_by_the_release_is_in_no_item_count(deployment):
    for job_id in deployment.succeeded_job_ids:
        if predates_erasure(deployment, f"/v1/jobs/{job_id}/items"):
            results = Results(deployment.api, deployment.api.get_job(job_id))
            totals = {sum(item["counts"].values()) for item in results.get_items().values()}
            assert totals == {len(results.get_examinees())}


def test_every_response_keeps_its_values(deployment):
    failures = []
    for exchange in deployment.exchanges:
        responses = (exchange["reply"], exchange["actual"])
        expected, actual = ((response["status"], response["media_type"]) for response in responses)
        if expected != actual:
            differences = [f"expected {expected}, got {actual}: {responses[1]['body']!r:.300}"]
        else:
            bodies = (select_comparable_fields(deployment, exchange, r["body"]) for r in responses)
            if predates_erasure(deployment, exchange["request"]["url"]):
                bodies = map(drop_recomputed_fields, bodies)
            differences = list(find_differences(*bodies, exchange["kind"]))
        failures += [f"{exchange['request']['url']} {message}" for message in differences[:3]]
    assert not failures, "\n".join(failures)


@only_b62649a
def test_live_scoring_warns_only_of_the_weak_links_of_the_equated_calibration(deployment):
    job = deployment.api.get_job(deployment.jobs["equated"])
    warning_counts = {
        exchange["request"]["url"]: count
        for exchange in deployment.exchanges
        if exchange["kind"] == "live scores"
        and (count := json.dumps(exchange["actual"]["body"]).count('"weak_link"'))
    }
    # Each of its three sections links under 80 examinees through at most 8 items.
    assert warning_counts == {f"/v1/calibrations/{job['calibration_id']}/scores": 3}


def test_reports_name_the_flagged_items(deployment):
    flagged_count = 0
    for job_id in deployment.succeeded_job_ids:
        flagged_items = deployment.get_recorded_body(f"/v1/jobs/{job_id}/summary")["flagged_items"]
        report = deployment.api.get(f"/v1/jobs/{job_id}/report")
        assert report.status_code == 200, report.text
        # Later sections name every item.
        section = re.search(r'<section id="flagged-items">.*?</section>', report.text, re.DOTALL)[0]
        links = [html.unescape(label) for label in re.findall(r"<a [^>]*>(.*?)</a>", section)]
        assert {item["item_id"] for item in flagged_items} <= set(links)
        flagged_count += len(flagged_items)
    assert flagged_count


def test_candidate_and_group_reports_render(deployment):
    rendered_attributes = set()
    for job_id in deployment.succeeded_job_ids:
        results = Results(deployment.api, deployment.api.get_job(job_id))
        row = next(row for row in deployment.get_recorded_scores(job_id) if not row["absent"])
        report = results.get("candidate-reports", examinee_id=row["examinee_id"])
        assert report.status_code == 200, report.text
        points = re.search(r"<dt>Points</dt><dd>(\S+) of", report.text)[1]
        assert float(points.replace("−", "-")) == pytest.approx(row["score"], abs=1e-6)
        for attribute in expect_json(deployment.api.get(results.job["links"]["dataset"]))[
            "attributes"
        ]:
            report = results.get("group-reports", attribute=attribute)
            assert "<dt>Entered</dt>" in report.text, report.text
            rendered_attributes.add(attribute)
    assert rendered_attributes


def test_an_interrupted_job_equals_a_new_job_with_its_settings(deployment):
    results = wait_for_results(deployment, "half done")
    job = results.job
    assert_same_scores(deployment, results, deployment.unfinished[job["id"]])
    new_results = deployment.api.run_job({"id": job["dataset_id"]}, revision=1, **job["settings"])
    assert results.get_examinees() == new_results.get_examinees()
    assert results.get_items() == new_results.get_items()


@pytest.mark.parametrize(
    ("release", "job_name"),
    [
        ("c870fe0", "frozen"),
        *(("b62649a", name) for name in ("frozen", "corrected", "grm", "sparse", "sharded")),
    ],
)
def test_a_new_frozen_job_reproduces_the_recorded_scores(deployment, job_name):
    job = deployment.get_recorded_body(f"/v1/jobs/{deployment.jobs[job_name]}")
    results = deployment.api.run_job(
        {"id": job["dataset_id"]}, revision=job["revision"], calibration_id=job["calibration_id"]
    )
    if job_name in ("corrected", "grm"):
        # The recorded ranks include an examinee who was erased later.
        expected = {
            row["examinee_id"]: {
                key: row["sections"]["all"][key] for key in ("score", *MODEL_SCORE_FIELDS)
            }
            for row in deployment.get_recorded_scores(job["id"])
        }
        actual = {key: row["sections"]["all"] for key, row in results.get_examinees().items()}
        assert actual.keys() == expected.keys()
        assert list(find_differences(expected, actual, "live scores")) == []
    else:
        assert_same_scores(deployment, results, job["id"], RULE_SCORE_FIELDS + MODEL_SCORE_FIELDS)


def test_a_stored_dataset_accepts_a_new_revision_and_a_job_on_it(deployment):
    api, dataset = deployment.api, {"id": deployment.datasets["booklets"]}
    # These restore the key of revision 1, whose scores are recorded.
    changes = [
        {"item_id": "a3", "key": "B"},
        {"item_id": "a8", "annulled": False},
        {"item_id": "r3", "key": "A"},
    ]
    body = {"reason": "Appeals withdrawn", "changes": changes}
    revision = expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=body), 201)
    assert revision["revision"] == 4
    results = api.run_job(dataset)
    assert results.job["revision"] == 4
    # The recorded job has no ranking rule, so its ranks are on points too.
    assert_same_scores(deployment, results, deployment.jobs["propensity"])


def test_a_repeated_request_returns_the_resource_that_it_created(deployment):
    actual_ids = [
        expect_json(send_request(deployment.api, creation["request"]), creation["status"])["id"]
        for creation in deployment.creations
    ]
    assert actual_ids == [creation["id"] for creation in deployment.creations] != []


def test_a_stored_calibration_reports_that_its_key_was_revised(deployment):
    calibration_id = deployment.api.get_job(deployment.jobs["propensity"])["calibration_id"]
    response = deployment.get_exchange(f"/v1/calibrations/{calibration_id}/scores")["actual"]
    assert response["body"]["superseded"] == {"revision": 3, "item_ids": ["a3", "a8", "r3"]}


@only_b62649a
def test_the_pending_webhook_is_delivered_with_its_original_id(deployment):
    webhook, attempts = deployment.pending_webhook, deployment.receiver.attempts
    (attempt, *_) = wait_until(
        lambda: [attempt for attempt in attempts if attempt.headers["webhook-id"] == webhook["id"]]
    )
    assert list(find_differences(webhook["event"], attempt.event)) == []


@only_b62649a
def test_a_queued_frozen_job_gives_the_recorded_scores(deployment):
    results = wait_for_results(deployment, "queued")
    fields = RULE_SCORE_FIELDS + MODEL_SCORE_FIELDS
    assert_same_scores(deployment, results, deployment.jobs["frozen"], fields)


@only_b62649a
def test_a_job_that_was_interrupted_between_shards_completes(deployment):
    results = wait_for_results(deployment, "half sharded")
    assert_same_scores(deployment, results, deployment.jobs["sharded"])
    actual, expected = (
        [row["sections"]["all"]["proficiency"] for row in rows]
        for rows in (
            results.get_examinees().values(),
            deployment.get_recorded_scores(deployment.jobs["sharded"]),
        )
    )
    # An upgrade may restart the job, which then calibrates again to the optimizer's tolerance.
    assert actual == pytest.approx(expected, abs=1e-3)


@only_b62649a
def test_an_erasure_removes_one_examinee_from_stored_scores_and_similar_pairs(deployment):
    api, job_id = deployment.api, deployment.jobs["similarity"]
    pairs = deployment.get_recorded_body(f"/v1/jobs/{job_id}/similar-pairs")["data"]
    erased_id = pairs[0]["examinee_ids"][0]
    url = f"/v1/datasets/{deployment.datasets['copied']}/examinees/{erased_id}"
    api.delete(url).raise_for_status()
    expected_pairs = [pair for pair in pairs if erased_id not in pair["examinee_ids"]]
    actual_pairs = api.list_all(f"/v1/jobs/{job_id}/similar-pairs")
    assert expected_pairs
    assert list(find_differences(expected_pairs, actual_pairs)) == []
    rows = deployment.get_recorded_scores(job_id)
    expected_rows = [row for row in rows if row["examinee_id"] != erased_id]
    assert list(find_differences(expected_rows, api.list_all(f"/v1/jobs/{job_id}/examinees"))) == []


@only_c870fe0
def test_live_scoring_treats_an_empty_elective_as_absence(deployment):
    section_pairs = [
        (recorded["sections"], actual["sections"])
        for exchange in deployment.exchanges
        if exchange["kind"] == "live scores"
        for sheet, recorded, actual in zip(
            exchange["request"]["json"]["examinees"],
            exchange["reply"]["body"]["data"],
            exchange["actual"]["body"]["data"],
            strict=True,
        )
        if has_empty_elective(sheet)
    ]
    assert section_pairs
    for recorded, actual in section_pairs:
        assert actual["Elective"]["absent"]
        expected = {name: scores for name, scores in recorded.items() if name != "Elective"}
        assert list(find_differences(expected, actual, "live scores")) == []


@only_c870fe0
@pytest.mark.parametrize(
    ("job_name", "message"),
    [("queued", "was calibrated with"), ("queued with a cut", "pass nobody")],
)
def test_a_queued_job_with_invalid_settings_fails_with_the_cause(deployment, job_name, message):
    job = deployment.api.get_job(deployment.jobs[job_name], wait=120)
    assert (job["status"], message in job["error"]) == ("failed", True)


@only_c870fe0
def test_finished_jobs_report_the_settings_that_the_release_used(deployment):
    job = deployment.api.get_job(deployment.jobs["dif"])
    assert (job["settings"]["estimator"], job["settings"]["not_reached"]) == ("eap_joint", "blank")
    sections = Results(deployment.api, job).get_summary()["sections"].values()
    methods = {(section["estimator"], section["ranked_on"]) for section in sections}
    assert methods == {("eap_joint", "proficiency")}
