import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.exams import ROOT
from tests.support.infrastructure.servers import EXAMLENS, build_environment

RESPONSES, ITEMS = ROOT / "examples/responses.csv", ROOT / "examples/items.csv"


def run_analyze(output_directory, *arguments, responses=RESPONSES, items=ITEMS):
    command = [
        EXAMLENS,
        "analyze",
        responses,
        "--items",
        items,
        "--out",
        output_directory,
        *arguments,
    ]
    return subprocess.run(command, capture_output=True, text=True, env=build_environment())


def strip_job_details(report):
    """Remove the service links and the latest-revision note, which only a served report has."""
    report = re.sub(r"<time>.*</time>|<!--latest revision-->|, the latest", "", report)
    report = re.sub(r'<a href="\.\./[^>]*&amp;item=.*?</a>', "", report)
    service_only = ('href="../../../', ">Printed reports</dt>", 'id="printed-reports"')
    return [line for line in report.splitlines() if not any(text in line for text in service_only)]


def test_the_files_equal_the_services_responses(api, tmp_path):
    options = {"name": "Example", "points": {"wrong": -0.25}}
    run = run_analyze(tmp_path, "--options", json.dumps(options), "--job", '{"cut_scores": [0]}')
    assert run.returncode == 0, run.stderr
    assert all(words in run.stdout for words in ("propensity", "q7", "reject", "possible_miskey"))
    served = api.run_job(api.create_dataset(RESPONSES, ITEMS, **options), cut_scores=[0])
    for name in ("summary", "items", "examinees"):
        assert json.loads((tmp_path / f"{name}.json").read_text()) == served.get(name).json()
    for name in ("items.csv", "examinees.csv"):
        assert (tmp_path / name).read_bytes() == served.get(name).content
    assert strip_job_details((tmp_path / "report.html").read_text()) == strip_job_details(
        served.get("report").text
    )

    calibration = tmp_path / "calibration.json"
    frozen = run_analyze(
        tmp_path / "frozen", "--calibration", calibration, "--options", json.dumps(options)
    )
    assert frozen.returncode == 0, frozen.stderr
    first = json.loads((tmp_path / "frozen/examinees.json").read_text())["data"][0]["sections"][
        "all"
    ]
    assert first["proficiency"] == served.get_examinees()["0001"]["sections"]["all"]["proficiency"]


@pytest.mark.parametrize(
    ("thresholds", "fail_on", "status"),
    [
        ({}, "reject", 1),
        ({"possible_miskey": 1, "negative_discrimination": -10}, "reject", 0),
        ({"possible_miskey": 1, "negative_discrimination": -10}, "review", 1),
    ],
)
def test_fail_on_sets_the_exit_status(tmp_path, thresholds, fail_on, status):
    job = json.dumps({"steps": ["profiles"], "thresholds": thresholds})
    assert run_analyze(tmp_path, "--job", job, "--fail-on", fail_on).returncode == status
    assert (tmp_path / "report.html").exists()


def test_invalid_input_is_reported_as_plain_text(tmp_path):
    (tmp_path / "bad.csv").write_bytes(RESPONSES.read_bytes() + b"0001,north" + b",X" * 20)
    run = run_analyze(tmp_path / "out", responses=tmp_path / "bad.csv")
    assert run.returncode == 2
    assert all(words in run.stderr for words in ("row 802", "duplicate", "undeclared code 'X'"))
    assert not (tmp_path / "out").exists()


def test_an_input_is_never_overwritten(tmp_path):
    items = shutil.copy(ITEMS, tmp_path)
    assert "overwrite" in run_analyze(tmp_path, items=items).stderr
    assert (tmp_path / "items.csv").read_bytes() == ITEMS.read_bytes()


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", EXAMLENS, "--help"], capture_output=True, text=True
    )
    assert "analyze" in run.stdout
    assert not [
        name for name in ("numpy", "pydantic", "sqlalchemy", "polars") if name in run.stderr
    ]
