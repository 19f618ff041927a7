"""Publishing, locks, embargoes, withdrawal and erasure."""

import io
import json
from compression import zstd
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from sqlalchemy import select

from examlens.core.settings import Settings
from examlens.schemas.publications import PublishedScore
from examlens.storage.publications.tables import amendment_lists, lookup_blocks
from examlens.tasks.webhooks import run_delivery_thread
from tests.support.client import expect_json
from tests.support.in_process import serve_in_process
from tests.support.infrastructure.servers import wait_until
from tests.support.infrastructure.webhooks import Receiver
from tests.support.publications import SCALE, Exam, list_ids

PASS_RULE = {"minimums": {"score": 6}}
REKEY = [{"item_id": "q0", "key": "B"}]


def post_publication(api, job, headers=None, **body):
    body = {"job_id": job.job["id"], "reason": "Approved", **body}
    return api.post("/v1/publications", json=body, headers=headers)


def test_every_format_has_the_jobs_scores_and_no_key(either_database_api):
    exam = Exam(either_database_api)
    exam.publish(scale=SCALE, cut_scores=[450], pass_rule=PASS_RULE)
    job_rows = exam.job.get_examinees()
    expected = {key: row | {"version": 1, "protected": []} for key, row in job_rows.items()}
    exam.api = portal = either_database_api.with_key("results")
    assert exam.get_results(limit=7) == expected
    assert {key: exam.get_result(key) for key in expected} == expected
    PublishedScore.model_validate(expected[exam.ids[0]])  # rejects any further field
    expect_json(portal.get(f"{exam.path}/examinees/candidate-000"), 404)
    table = pl.read_csv(io.BytesIO(portal.get(f"{exam.path}/examinees.csv").content))
    job_table = pl.read_csv(io.BytesIO(exam.job.get("examinees.csv").content))
    assert table.drop("^publication_.*$").equals(job_table)


@pytest.mark.parametrize("examinee_id", ['a"b\\c', "Ölçer/1", "x\ny", '","'])
def test_a_lookup_finds_an_id_with_special_characters(api, examinee_id):
    exam = Exam(api)
    exam.revise(sheets=[{"examinee_id": examinee_id, "late": True, "answers": {"q0": "A"}}])
    exam.publish()
    quoted_id = "".join(f"%{byte:02X}" for byte in examinee_id.encode())
    assert exam.get_result(quoted_id)["examinee_id"] == examinee_id


def test_a_rejected_item_blocks_publication_and_amendment_until_accepted(api):
    exam = Exam(api, 600, 20)
    exam.publish()
    exam.revise(changes=REKEY)
    job = exam.run_job(accepted={})
    problem = expect_json(exam.post_amendment(job), 409)
    assert "q0" in problem["detail"]
    api.post(f"{exam.path}/withdraw")
    assert expect_json(post_publication(api, job), 409)["detail"] == problem["detail"]
    assert "profiles" in post_publication(api, exam.run_job(steps=["calibration", "scoring"])).text
    expect_json(post_publication(api, exam.run_job(accepted={"q0": "Reviewed"})), 201)


def test_a_blocking_warning_cannot_be_accepted(api):
    exam = Exam(api, 600, 20)
    exam.revise(changes=[{"item_id": item_id, "key": "B"} for item_id in exam.item_ids[:10]])
    problem = expect_json(post_publication(api, exam.run_job()), 409)
    assert "inconsistent_items" in problem["detail"]


def test_locks_cover_every_version_until_the_withdrawal(either_database_api):
    api, exam = either_database_api, Exam(either_database_api)
    publication, jobs = exam.publish(), [exam.job.job]
    exam.amend(changes=REKEY)
    jobs.append(exam.job.job)
    paths = [f"/v1/calibrations/{job['calibration_id']}" for job in jobs]
    paths += [f"/v1/jobs/{job['id']}" for job in jobs]
    for path in (*paths, exam.dataset_path):
        assert "Withdraw it first" in expect_json(api.delete(path), 409)["detail"]
    what_if_job = exam.run_job()
    assert publication["id"] in expect_json(post_publication(api, what_if_job), 409)["detail"]

    for _ in range(2):
        withdrawn = expect_json(api.post(f"{exam.path}/withdraw", params={"reason": "Leak"}))
        assert (withdrawn["status"], withdrawn["withdrawal_reason"]) == ("withdrawn", "Leak")
    lookup_path = f"{exam.path}/examinees/{exam.ids[0]}"
    expect_json(api.with_key("results").get(lookup_path, params={"version": 1}), 404)
    expect_json(api.get(lookup_path), 409)
    expect_json(exam.post_amendment(what_if_job), 409)
    assert exam.get_result(exam.ids[0], version=2)["version"] == 2
    assert [api.delete(path).status_code for path in paths] == [204] * len(paths)
    expect_json(api.get(lookup_path, params={"version": 2}), 404)
    assert api.delete(exam.dataset_path).status_code == 204
    entries = api.list_all("/v1/audit", subject_id=publication["id"])
    assert [(entry["action"], entry["reason"], entry["api_key"]) for entry in entries] == [
        ("publication_withdrawn", "Leak", "office"),
        ("publication_amended", "Appeal upheld", "office"),
        ("publication_created", "Approved", "office"),
    ]


def test_a_repeated_request_creates_one_version(api):
    exam, headers = Exam(api), {"Idempotency-Key": "publish"}
    job = exam.run_job()
    first, second = (expect_json(post_publication(api, job, headers), 201) for _ in range(2))
    assert first == second
    expect_json(post_publication(api, job, headers, reason="Other"), 422)
    exam.path = f"/v1/publications/{first['id']}"
    exam.revise(changes=REKEY)
    job, headers = exam.run_job(), {"Idempotency-Key": "amend"}
    preview = expect_json(exam.post_amendment(job, {"dry_run": True}, headers))
    assert expect_json(api.get(exam.path))["version"] == 1
    first, second = (expect_json(exam.post_amendment(job, None, headers), 201) for _ in range(2))
    assert first == second == preview | {"created_at": first["created_at"]}
    assert expect_json(api.get(f"{exam.path}/amendments/2")) == first
    expect_json(exam.post_amendment(job), 409)


def test_invalid_requests_are_rejected(api):
    exam = Exam(api)
    original_job = exam.run_job()
    for publish_at in ("2030-01-01T09:00:00", "9999-12-31T23:59:59-10:00"):
        expect_json(post_publication(api, original_job, publish_at=publish_at), 422)
    exam.revise(changes=REKEY)
    exam.publish(scale=SCALE, pass_rule=PASS_RULE)
    assert "revision 1" in expect_json(exam.post_amendment(original_job), 409)["detail"]
    expect_json(exam.post_amendment(Exam(api).run_job()), 422)
    for settings in ({"scale": SCALE}, {"scale": SCALE | {"slope": 10}, "pass_rule": PASS_RULE}):
        job = exam.run_job(**settings)
        assert "no_detriment" in expect_json(exam.post_amendment(job), 409)["detail"]
    expect_json(exam.post_amendment(job, no_detriment=False), 201)
    expect_json(api.get(f"{exam.path}/examinees", params={"version": 3}), 404)


def test_a_results_key_reads_no_reason(either_database_api):
    api, exam = either_database_api, Exam(either_database_api)
    exam.publish()
    exam.amend(changes=REKEY, reason="The key of q0 is B")
    publication, portal = expect_json(api.get(exam.path)), api.with_key("results")
    (amendment,) = publication["amendments"]
    assert (publication["reason"], amendment["reason"]) == ("Approved", "The key of q0 is B")
    expected = publication | {"reason": None, "amendments": [amendment | {"reason": None}]}
    assert expect_json(portal.get(exam.path)) == expected
    assert portal.list_all("/v1/publications", dataset_id=exam.dataset["id"]) == [expected]
    report = portal.get(f"{exam.path}/candidate-reports", params={"examinee_id": exam.ids[0]})
    assert "version 2" in report.text
    assert "The key of q0" not in report.text


def test_an_etag_changes_with_an_amendment_and_with_an_erasure(api):
    exam = Exam(api)
    exam.publish()
    suffixes = "examinees", "examinees.csv", f"examinees/{exam.ids[0]}"

    def get_statuses(etags):
        return [
            api.get(f"{exam.path}/{suffix}", headers={"If-None-Match": etag}).status_code
            for suffix, etag in zip(suffixes, etags, strict=True)
        ]

    def get_etags():
        return [api.get(f"{exam.path}/{suffix}").headers["etag"] for suffix in suffixes]

    assert get_statuses(etags := get_etags()) == [304] * 3
    exam.amend(changes=REKEY)
    assert get_statuses(etags) == [200] * 3
    etags = get_etags()
    api.delete(f"{exam.dataset_path}/examinees/{exam.ids[0]}")
    assert get_statuses(etags) == [200, 200, 404]


def test_an_erasure_reaches_every_version_list_and_reason(either_database_api):
    api, exam = either_database_api, Exam(either_database_api)
    exam.publish(pass_rule=PASS_RULE)
    protected = exam.amend(changes=REKEY)
    erased_id = protected["protected"][0]["examinee_id"]
    sheet = {"examinee_id": erased_id, "answers": {"q1": "", "q2": ""}}
    exam.amend(sheets=[sheet], reason=f"Misread sheet of {erased_id}")
    expected = [exam.get_results(version=version) for version in (1, 2, 3)]

    assert api.delete(f"{exam.dataset_path}/examinees/{erased_id}").status_code == 204
    for version, rows in enumerate(expected, start=1):
        del rows[erased_id]
        assert exam.get_results(version=version) == rows
        assert {key: exam.get_result(key, version=version) for key in rows} == rows
        for suffix in (f"examinees/{erased_id}?", f"candidate-reports?examinee_id={erased_id}&"):
            expect_json(api.get(f"{exam.path}/{suffix}version={version}"), 404)
    for version in (2, 3):
        amendment = expect_json(api.get(f"{exam.path}/amendments/{version}"))
        assert erased_id not in json.dumps(amendment)
        for name in ("changed", "protected", "corrected"):
            assert amendment[f"{name}_count"] == len(amendment[name])
    for path in (exam.path, f"{exam.path}/examinees.csv", "/v1/audit"):
        assert erased_id not in api.get(path).text
    job_ids = [job["id"] for job in api.list_all("/v1/jobs", dataset_id=exam.dataset["id"])]
    for table in (lookup_blocks, amendment_lists):
        rows = api.app.state.service.database.read(select(table).where(table.c.job_id.in_(job_ids)))
        assert rows
        assert not any(erased_id.encode() in zstd.decompress(row.data) for row in rows)
    assert erased_id not in list_ids(exam.amend(changes=[{"item_id": "q1", "key": "C"}])["changed"])


def test_the_embargo_ends_with_a_webhook_and_hides_replaced_versions(tmp_path):
    with Receiver() as receiver:
        settings = Settings(
            data_dir=tmp_path, api_keys="a:write:write,b:results:results", **receiver.settings
        )
        with (
            serve_in_process(settings) as client,
            run_delivery_thread(settings, client.app.state.service.database),
        ):
            api, portal = client.with_key("write"), client.with_key("results")

            def list_events(publication):
                return sorted(
                    event["type"].removeprefix("publication.")
                    for event in receiver.events
                    if event["data"].get("publication_id") == publication["id"]
                )

            exam, withdrawn_exam = Exam(api), Exam(api)
            jobs = exam.run_job(), exam.run_job(), withdrawn_exam.run_job()
            publish_at = (datetime.now(UTC) + timedelta(seconds=4)).isoformat()
            publication, withdrawn = (
                expect_json(post_publication(api, job, publish_at=publish_at), 201)
                for job in jobs[1:]
            )
            exam.path = f"/v1/publications/{publication['id']}"
            expect_json(exam.post_amendment(jobs[0]), 201)
            api.post(f"/v1/publications/{withdrawn['id']}/withdraw")
            assert publication["status"] == "embargoed"
            expect_json(portal.get(exam.path), 404)

            wait_until(lambda: "released" in list_events(publication))
            assert datetime.now(UTC) >= datetime.fromisoformat(publish_at)
            assert [entry["id"] for entry in portal.list_all("/v1/publications")] == [
                publication["id"]
            ]
            expect_json(portal.get(f"{exam.path}/examinees", params={"version": 2}))
            expect_json(portal.get(f"{exam.path}/examinees", params={"version": 1}), 404)
        assert list_events(publication) == ["amended", "created", "released"]
        assert list_events(withdrawn) == ["created", "withdrawn"]


def test_an_erasure_redacts_the_reasons_for_accepted_items(api):
    exam = Exam(api)
    late_id, reason = "candidate-late", "Upheld for {} and {}"
    exam.publish(accepted=dict.fromkeys(exam.item_ids, reason.format(exam.ids[3], late_id)))
    exam.revise(sheets=[{"examinee_id": late_id, "late": True, "answers": {"q0": "A"}}])
    job_path = f"/v1/jobs/{exam.job.job['id']}"
    for examinee_id in (exam.ids[3], late_id):
        assert api.delete(f"{exam.dataset_path}/examinees/{examinee_id}").status_code == 204
        for suffix in ("", "/summary", "/report"):
            response = api.get(job_path + suffix)
            assert response.status_code == 200
            assert examinee_id not in response.text
    accepted = exam.job.get_summary()["provenance"]["settings"]["accepted"]
    assert accepted["q0"] == reason.format("[erased]", "[erased]")
