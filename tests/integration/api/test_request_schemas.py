"""openapi-typescript makes a field required if it is listed in `required` or has a `default`."""

import json
import re

import pytest

from examlens.core.settings import Settings
from tests.support.client import expect_json
from tests.support.in_process import serve_in_process


@pytest.fixture(scope="module")
def schemas(tmp_path_factory):
    with serve_in_process(Settings(data_dir=tmp_path_factory.mktemp("data"))) as api:
        return expect_json(api.get("/openapi.json"))["components"]["schemas"]


def list_required_in_typescript(schema):
    return [
        name
        for name, field in schema.get("properties", {}).items()
        if name in schema.get("required", ()) or "default" in field
    ]


def test_a_job_request_requires_only_the_dataset_id(schemas):
    assert list_required_in_typescript(schemas["JobRequest"]) == ["dataset_id"]


@pytest.mark.parametrize(
    "body",
    ["JobRequest", "ExamDocument", "RevisionRequest", "CalibrationDocument", "ScoringRequest"],
)
def test_no_optional_request_field_becomes_required(schemas, body):
    names = [body]
    for name in names:  # the list grows by each schema's references
        schema = schemas[name]
        assert set(list_required_in_typescript(schema)) == set(schema.get("required", ())), name
        names += set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(schema))) - set(names)
    assert len(names) > 1


def test_a_default_stays_documented(schemas):
    description = schemas["SheetChange"]["properties"]["late"]["description"]
    assert description.endswith("Default: `false`.")
