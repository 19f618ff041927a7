"""The datasets, revisions, jobs and deletions that the release stores."""

from tests.released.writer import exams
from tests.support.client import expect_json
from tests.support.infrastructure.servers import wait_until

# Only the dataset "large", with 12,600 answers, has over twice this many in a section.
SETTINGS = {"EXAMLENS_SHARD_ANSWERS": 5000, "EXAMLENS_CONCURRENCY": 2}
# Imported by the release's processes. While the file `pause` exists, a worker blocks in any section
# or shard but the first. With both workers blocked, later jobs stay queued.
SITECUSTOMIZE = """
import os, socket, time
from examlens.jobs import kinds, shards

socket.gethostname = lambda: "worker"  # stored in the tasks table
analyse_section, save_shard = kinds.analyse_section, shards.stages.save_shard

def block_while_paused(marker_file):
    while os.path.exists("pause"):
        open(marker_file, "w").close()
        time.sleep(0.1)

def analyse_section_after_pause(exam, plan, section, progress):
    if section is not plan.sections[0]:
        block_while_paused("section-blocked")
    return analyse_section(exam, plan, section, progress)

def save_shard_after_pause(*args, first, **kwargs):
    if first:
        block_while_paused("shard-blocked")
    return save_shard(*args, first=first, **kwargs)

kinds.analyse_section = analyse_section_after_pause
shards.stages.save_shard = save_shard_after_pause
"""
SCALE = {"slope": 100, "intercept": 500, "decimals": 0, "minimum": 300, "maximum": 700}
IMPORTED_CALIBRATION = {
    "name": "From other software",
    "sections": {
        "all": {
            "model": "3pl",
            "items": [
                {"item_id": f"q{n}", "key": "A", "proficiency": {"a": a, "b": n / 3 - 1, "c": 0.15}}
                for n, a in enumerate([1.2, 0.8, -0.9, 2.22, 1.5, 1.0], start=1)
            ],
            "grid": {"points": 40, "low": -4, "high": 4},
            "scale": {"slope": 112.31, "intercept": 501.489, "decimals": 1},
        }
    },
}


def populate_database(recorder, working_directory, receiver):
    _store_penalty_exams(recorder)
    _store_mixed_exam(recorder)
    _store_sparse_exam(recorder)
    _store_other_exams(recorder)
    _store_deletions(recorder)
    wait_until(lambda: set(recorder.jobs.values()) <= set(receiver.statuses))
    _store_unfinished_jobs(recorder, working_directory)
    # The receiver rejects this job's event, which therefore stays pending.
    receiver.answer = 503
    expect_json(recorder.api.post(f"/v1/jobs/{recorder.submit_job('cancelled', 'large')}/cancel"))
    wait_until(lambda: receiver.attempts[-1].answer == 503)


def _store_penalty_exams(recorder):
    recorder.create_dataset("booklets", exams.build_booklet_exam("Entrance exam", 240, seed=1))
    recorder.create_dataset("next year", exams.build_booklet_exam("Next year", 80, 2, mean=0.4))
    rules = {
        "grades": {"on": "Reading_scale_score", "minimums": {"A": 560, "B": 480}, "otherwise": "F"},
        "pass_rule": {"minimums": {"Álgebra_scale_score": 470}},
    }
    calibration_id = recorder.run_job(
        "propensity", "booklets", scale=SCALE, cut_scores=[450, 600], **rules
    )
    recorder.run_job("frozen", "next year", calibration_id=calibration_id)
    recorder.run_job("equated", "next year", anchors={"calibration_id": calibration_id})
    recorder.revise_dataset("booklets", changes=[{"item_id": "a3", "key": "A"}])
    changes = [{"item_id": "a8", "annulled": True}, {"item_id": "r3", "key": "A|B"}]
    recorder.revise_dataset("booklets", changes=changes)
    dif = {"attribute": "school", "reference": "north"}
    recorder.run_job("dif", "booklets", model="omission", dif=dif)
    sheets = [{"examinee_id": "0002", "attributes": {"booklet": "PINK"}}]
    recorder.revise_dataset("next year", "Wrong booklet", sheets=sheets)


def _store_mixed_exam(recorder):
    recorder.create_dataset("mixed", exams.build_mixed_exam())
    calibration_id = recorder.run_job(
        "gpcm",
        "mixed",
        scale=SCALE,
        composites={"final": {"weights": {"topic_writing": 2, "score": 1}, "standardize": True}},
        pass_rule={"minimums": {"score": 6}},
        ranking={"by": ["final", "score"], "within": "school"},
    )
    sheets = [
        {"examinee_id": "cand-0002", "answers": {"essay": "4", "city": "Recife"}},
        {"examinee_id": "cand-0003", "attributes": {"school": "east"}},
        {"examinee_id": exams.ERASED_ID, "answers": {"c1": "D", "c2": "D"}},
        {"examinee_id": "cand-late", "answers": {"c1": "A", "oral": "2.5", "ratio": "1/3"}},
    ]
    recorder.revise_dataset("mixed", f"Rescanned {exams.ERASED_ID} and others", sheets=sheets)
    recorder.run_job("corrected", "mixed", calibration_id=calibration_id)
    recorder.revise_dataset("mixed", changes=[{"item_id": "ratio", "tolerance": 0.05}])
    recorder.run_job(
        "grm",
        "mixed",
        model="2pl",
        rated_model="grm",
        revision=1,
        weights={"attribute": "weight"},
        groups={"attribute": "school", "reference": "east"},
    )
    recorder.erase_examinee("mixed", exams.ERASED_ID)


def _store_sparse_exam(recorder):
    recorder.create_dataset("sparse", exams.build_sparse_exam())
    sheets = [{"examinee_id": "s002", "answers": {"p1": "B", "p36": "A"}}]
    recorder.revise_dataset("sparse", "Missing rows", sheets=sheets)
    recorder.erase_examinee("sparse", "s010")
    recorder.run_job("sparse", "sparse", model="1pl")


def _store_other_exams(recorder):
    recorder.create_dataset("large", exams.build_choice_exam("Large", 2100, 6, seed=3))
    recorder.run_job("sharded", "large", model="3pl")
    copied_exam = exams.build_choice_exam("Copied", 150, 48, seed=4, copied_rows=[30, 33, 36, 39])
    recorder.create_dataset("copied", copied_exam)
    recorder.run_job("similarity", "copied", steps=["profiles"], similarity={"within": "region"})
    assert recorder.api.list_all(f"/v1/jobs/{recorder.jobs['similarity']}/similar-pairs")
    recorder.create_dataset("scored", exams.build_scored_exam())
    recorder.run_job("sum scores", "scored", estimator="eap_sum", cut_scores=[0.5])
    recorder.create_dataset("small", exams.build_choice_exam("Small", 40, 6, seed=10))
    imported = expect_json(recorder.api.post("/v1/calibrations", json=IMPORTED_CALIBRATION), 201)
    recorder.run_job("frozen on an import", "small", calibration_id=imported["id"])


def _store_deletions(recorder):
    """The audit entries outlive their subjects, and one calibration outlives its dataset."""
    api, request = recorder.api, exams.build_scored_exam()
    dataset = expect_json(api.request(**request), 201)
    first_job, _ = (api.run_job(dataset).job for _ in range(2))
    recorder.delete_resource(f"/v1/jobs/{first_job['id']}", "Duplicate job")
    recorder.delete_resource(f"/v1/calibrations/{first_job['calibration_id']}", "Duplicate")
    recorder.delete_resource(f"/v1/datasets/{dataset['id']}", "Retention period ended")


def _store_unfinished_jobs(recorder, working_directory):
    (working_directory / "pause").touch()
    recorder.resubmit_job("half sharded", "sharded")
    wait_until((working_directory / "shard-blocked").exists)
    recorder.resubmit_job("half done", "propensity")
    wait_until((working_directory / "section-blocked").exists)
    recorder.resubmit_job("queued", "frozen")
    statuses = [recorder.api.get_job(job_id)["status"] for job_id in recorder.unfinished]
    assert statuses == ["running", "running", "queued"], statuses
