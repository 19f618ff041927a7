"""A query parameter is applied or rejected, never ignored."""

import re

import pytest

from examlens.api import examples
from tests.support.client import expect_json


@pytest.fixture(scope="module")
def routes(api):
    """Each route's method, a path of it, and the query parameters that it documents."""
    return [
        (
            method,
            re.sub(r"\{\w+\}", "1", path),
            sorted(
                parameter["name"]
                for parameter in operation.get("parameters", ())
                if parameter["in"] == "query"
            ),
        )
        for path, operations in expect_json(api.get("/openapi.json"))["paths"].items()
        for method, operation in operations.items()
    ]


def list_faults(response):
    return [(fault["field"], fault["message"]) for fault in expect_json(response, 422)["errors"]]


# The second and third are the names of a path parameter and of a header.
@pytest.mark.parametrize("name", ["school", "job_id", "prefer"])
def test_every_route_rejects_an_unknown_parameter_and_names_its_own(api, routes, name):
    assert ("get", "/v1/jobs/1/summary", []) in routes
    assert ("get", "/v1/jobs/1/examinees.csv", ["all_attributes", "attributes"]) in routes
    for method, path, parameter_names in routes:
        message = (
            f"there is no such parameter; this route takes {', '.join(parameter_names) or 'none'}"
        )
        response = api.request(method, path, params={name: "north"})
        assert list_faults(response) == [(f"query.{name}", message)], (method, path)


def test_every_route_rejects_a_parameter_given_twice(api, routes):
    cases = [
        (method, path, name) for method, path, parameter_names in routes for name in parameter_names
    ]
    assert ("post", "/v1/datasets", "dry_run") in cases
    for method, path, name in cases:
        response = api.request(method, f"{path}?{name}=1&{name}=1")
        assert list_faults(response) == [(f"query.{name}", "it is given 2 times; give it once")], (
            path
        )


def test_all_faults_are_listed_even_of_parameters_without_a_value(api):
    actual_faults = list_faults(
        api.get("/v1/jobs?limit=1&stauts&status=queued&status=failed&page=")
    )
    assert [field for field, _ in actual_faults] == ["query.stauts", "query.status", "query.page"]


def test_a_rejected_request_does_nothing(api):
    dataset = expect_json(api.post("/v1/datasets", json=examples.EXAM), 201)
    expect_json(api.post("/v1/jobs?dry_run=true", json={"dataset_id": dataset["id"]}), 422)
    expect_json(api.delete(f"/v1/datasets/{dataset['id']}?dry_run=true"), 422)
    assert api.list_all("/v1/jobs", dataset_id=dataset["id"]) == []
    assert expect_json(api.get(f"/v1/datasets/{dataset['id']}")) == dataset


def test_the_pages_for_browsers_take_any_query(api):
    assert api.get("/?from=intranet", follow_redirects=True).status_code == 200
    assert api.get("/docs?from=intranet").status_code == 200
