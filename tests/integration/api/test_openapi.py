import subprocess
import sys
from pathlib import Path

import pytest

from examlens.api import examples
from tests.support.client import Api, expect_json
from tests.support.exams import ROOT
from tests.support.infrastructure.servers import Server, build_environment

BIN = Path(sys.executable).parent


def test_every_field_and_parameter_is_described(api):
    document = expect_json(api.get("/openapi.json"))
    undescribed = [
        f"{name}.{field}"
        for name, schema in document["components"]["schemas"].items()
        for field, field_schema in schema.get("properties", {}).items()
        if not field_schema.get("description")
    ] + [
        f"{path} {element.get('name', '')}"
        for path, operations in document["paths"].items()
        for operation in operations.values()
        for element in (operation, *operation.get("parameters", ()))
        if not element.get("description")
    ]
    assert undescribed == []


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_schemathesis_finds_no_server_error_and_no_response_off_its_schema(
    request, tmp_path, database
):
    url = request.getfixturevalue("postgres").create_database() if database == "postgresql" else ""
    with Server(EXAMLENS_DATABASE_URL=url) as server, Api(server.url) as api:
        dataset = expect_json(api.post("/v1/datasets", json=examples.EXAM), 201)
        job = api.run_job(dataset, cut_scores=[0]).job
        # Real ids, so that requests get past 404.
        path_values = {
            "dataset_id": dataset["id"],
            "job_id": job["id"],
            "calibration_id": job["calibration_id"],
        }
        path_values |= {"examinee_id": "001", "item_id": "q1"}
        lines = [f'"path.{name}" = "{value}"' for name, value in path_values.items()]
        (tmp_path / "schemathesis.toml").write_text("\n".join(["[parameters]", *lines]))
        checks = "not_a_server_error,status_code_conformance"
        checks += ",content_type_conformance,response_schema_conformance"
        command = [
            BIN / "schemathesis",
            "run",
            f"{server.url}/openapi.json",
            "--checks",
            checks,
            "--seed",
            "1",
        ]
        command += [
            "--max-examples",
            "15",
            "--exclude-method",
            "DELETE",
            "--phases",
            "examples,coverage,fuzzing",
        ]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout
        assert "unexpected error" not in server.output
        assert "task failed" not in server.output


def test_a_generated_client_does_the_readmes_walk_through(server, tmp_path):
    generate = [
        BIN / "openapi-python-client",
        "generate",
        "--url",
        f"{server.url}/openapi.json",
        "--meta",
        "none",
    ]
    env = build_environment(PATH=BIN, PYTHONPATH=tmp_path)
    run = subprocess.run(
        [*generate, "--fail-on-warning"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    script = Path(__file__).with_name("generated_client_walkthrough.py")
    run = subprocess.run(
        [sys.executable, script, server.url], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert run.stdout.split() == ["q7", "reject", "B", "800", "20", "propensity"], run.stderr
