"""Tries every route with each role, from the resource's project, another project and none,
before and after `publish_at`.

To declare a route, add one line to `ACCESS`. For a new path parameter, add a property of that
name to `Resources`.
"""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import pytest
from fastapi.routing import iter_route_contexts

from examlens.api import examples
from examlens.core.settings import Settings
from tests.support.client import expect_json
from tests.support.in_process import serve_in_process

ROLES = ("results", "read", "write")  # in ascending order of permissions
OWNER, OTHER = "math", "law"
PUBLIC = None
EMBARGO_END = "2999-01-01T00:00:00Z"
_RESOURCE_ID = re.compile(r"\b([a-z]+)_[0-9a-f]{24}\b")


@dataclass(frozen=True)
class Access:
    """The least `role` that a route accepts, and a valid request for it.

    `$name` in `query` or `body` is replaced with that attribute of `Resources`.
    """

    role: str | None
    query: str = ""
    body: dict | None = field(default=None, kw_only=True)
    status: int | None = field(default=None, kw_only=True)  # if allowed; by default any 2xx


ACCESS = {
    "openapi": Access(PUBLIC),
    "static-offline-docs": Access(PUBLIC),
    "get_docs": Access(PUBLIC),
    "get_home": Access(PUBLIC),
    "get_page_asset": Access(PUBLIC),
    "get_health": Access(PUBLIC),
    "get_readiness": Access(PUBLIC),
    "create_session": Access("results"),
    "delete_session": Access("results", status=404),
    "create_link_cookie": Access("results", "path=/v1/jobs"),
    "get_metrics": Access("read"),
    "list_audit_entries": Access("read"),
    "create_dataset": Access("write", body=examples.EXAM),
    "list_datasets": Access("read"),
    "get_dataset": Access("read"),
    "update_dataset": Access("write", body={"name": "Renamed"}),
    "export_responses_csv": Access("read"),
    "export_ratings_csv": Access("read", status=409),
    "get_sheet": Access("read"),
    "delete_examinee": Access("write"),
    "delete_dataset": Access("write"),
    "create_revision": Access("write", body=examples.REVISION),
    "export_revision_preview_csv": Access("write", body=examples.REVISION),
    "list_dataset_revisions": Access("read"),
    "get_revision": Access("read"),
    "create_job": Access("write", body={"dataset_id": "$dataset_id"}),
    "list_jobs": Access("read"),
    "get_job": Access("read"),
    "cancel_job": Access("write", status=409),
    "delete_job": Access("write"),
    "get_summary": Access("read"),
    "list_raters": Access("read", status=409),
    "export_raters_csv": Access("read", status=409),
    "list_rating_discrepancies": Access("read", status=409),
    "export_rating_discrepancies_csv": Access("read", status=409),
    "list_items": Access("read"),
    "export_items_csv": Access("read"),
    "get_item": Access("read"),
    "list_examinees": Access("read"),
    "export_examinees_csv": Access("read"),
    "export_examinees_parquet": Access("read"),
    "get_examinee": Access("read"),
    "get_report": Access("read"),
    "get_penalty_analysis": Access("read"),
    "list_imports": Access("read"),
    "list_groups": Access("read", "attribute=school"),
    "export_groups_csv": Access("read", "attribute=school"),
    "get_candidate_reports": Access("read", "examinee_id=001"),
    "get_group_reports": Access("read", "attribute=school"),
    "list_score_tables": Access("read"),
    "export_score_tables_csv": Access("read"),
    "get_compromise": Access("read", status=409),
    "list_similar_pairs": Access("read"),
    "export_similar_pairs_csv": Access("read"),
    "list_similar_clusters": Access("read"),
    "list_similar_centres": Access("read"),
    "export_similar_centres_csv": Access("read"),
    "create_publication": Access("write", body={"job_id": "$job_id", "reason": "Approved"}),
    "list_publications": Access("results"),
    "get_publication": Access("results"),
    "create_amendment": Access("write", body={"job_id": "$later_job_id", "reason": "Appeal"}),
    "get_amendment": Access("read"),
    "withdraw_publication": Access("write"),
    "list_published_examinees": Access("results"),
    "export_published_examinees_csv": Access("results"),
    "get_published_examinee": Access("results"),
    "get_published_candidate_reports": Access("results", "examinee_id=001"),
    "create_calibration": Access("write", body=examples.CALIBRATION),
    "list_calibrations": Access("read"),
    "get_calibration": Access("read"),
    "delete_calibration": Access("write"),
    "score_examinees": Access("read", body=examples.SCORING),
    "create_bank": Access("write", body={"name": "bank", "calibration_id": "$calibration_id"}),
    "list_banks": Access("read"),
    "get_bank": Access("read"),
    "delete_bank": Access("write"),
    "list_bank_versions": Access("read"),
    "list_bank_items": Access("read"),
    "get_bank_item": Access("read"),
    "create_standard": Access("write", body=examples.STANDARD),
    "list_standards": Access("read"),
    "get_standard": Access("read"),
    "create_form": Access("write", body=examples.FORM),
    "list_forms": Access("read"),
    "get_form": Access("read"),
    "create_assembly": Access("write", body=examples.ASSEMBLY),
    "list_assemblies": Access("read"),
    "get_assembly": Access("read"),
    "cancel_assembly": Access("write", status=409),
    "export_assembled_forms_csv": Access("read"),
    "export_form_items_csv": Access("read"),
    "export_bank_items_csv": Access("read"),
    "import_bank_items": Access("write", body={"items": [{"item_id": "new"}]}),
    "edit_bank_item": Access("write", body={"status": "retired"}),
    "update_bank": Access("write", body={"job_id": "$job_id"}, status=409),
}


class Resources:
    """The values of path parameters. Each resource is created in `OWNER` when it is first used."""

    examinee_id, item_id, revision = "001", "q1", "1"
    name, path = "base.css", "swagger-ui.css"  # of static files
    form_number = "1"

    def __init__(self, api, publish_at=None):
        self.api, self.publish_at = api.with_key(f"write@{OWNER}"), publish_at

    def create(self, path, body, status=201):
        return expect_json(self.api.post(path, json=body), status)["id"]

    @cached_property
    def dataset_id(self):
        sheets = [sheet | {"attributes": {"school": "A"}} for sheet in examples.EXAM["examinees"]]
        return self.create("/v1/datasets", examples.EXAM | {"examinees": sheets})

    @cached_property
    def job_id(self):
        return self.api.run_job({"id": self.dataset_id}, similarity={}).job["id"]

    @cached_property
    def publication_id(self):
        body = {"job_id": self.job_id, "reason": "Approved", "publish_at": self.publish_at}
        return self.create("/v1/publications", body)

    @property
    def later_job_id(self):
        return self.api.run_job({"id": self.dataset_id}).job["id"]

    @cached_property
    def version(self):
        path = f"/v1/publications/{self.publication_id}/amendments"
        body = {"job_id": self.later_job_id, "reason": "Appeal"}
        return str(expect_json(self.api.post(path, json=body), 201)["version"])

    @cached_property
    def calibration_id(self):
        return self.create("/v1/calibrations", examples.CALIBRATION)

    @cached_property
    def bank_id(self):
        return self.create("/v1/banks", {"name": "bank", "calibration_id": self.calibration_id})

    @cached_property
    def standard_id(self):
        return self.create(f"/v1/banks/{self.bank_id}/standards", examples.STANDARD)

    @cached_property
    def form_id(self):
        return self.create(f"/v1/banks/{self.bank_id}/forms", examples.FORM)

    @cached_property
    def assembly_id(self):
        return self.create(f"/v1/banks/{self.bank_id}/assemblies", examples.ASSEMBLY, 202)


@pytest.fixture(scope="module")
def anonymous_api(tmp_path_factory):
    """Each key's secret is its `role` or `role@project`. All keys have the same name."""
    secrets = [*ROLES, *map("@".join, product(ROLES, (OWNER, OTHER)))]
    keys = ",".join(f"office:{secret}:{secret}" for secret in secrets)
    with serve_in_process(Settings(data_dir=tmp_path_factory.mktemp("data"), api_keys=keys)) as api:
        yield api


@pytest.fixture(scope="module")
def routes(anonymous_api):
    contexts = list(iter_route_contexts(anonymous_api.app.routes))
    routes_by_name = {route.name: route for route in contexts}
    assert len(routes_by_name) == len(contexts)
    return routes_by_name


@pytest.fixture(scope="module", params=[None, EMBARGO_END], ids=["published", "embargoed"])
def shared_resources(anonymous_api, request):
    resources = Resources(anonymous_api, publish_at=request.param)
    assert resources.publication_id
    assert resources.job_id  # so that no list is empty
    return resources


def build_request(route, access, resources):
    """Return the arguments of `request` as JSON text, in which ids are easy to replace."""
    method = min(route.methods or {"GET"})  # GET sorts before HEAD
    url = re.sub(r"\{(\w+)\}", r"$\1", route.path_format) + (access.query and f"?{access.query}")
    template = json.dumps({"method": method, "url": url, "json": access.body})
    return re.sub(r"\$(\w+)", lambda match: getattr(resources, match[1]), template)


def send(api, secret, request):
    return api.with_key(secret).request(**json.loads(request))


def replace_with_unknown_ids(text):
    return _RESOURCE_ID.sub(rf"\1_{'0' * 24}", text)


def assert_allowed(response, access):
    is_expected = response.status_code == access.status if access.status else response.is_success
    assert is_expected, (response.status_code, response.text)


def assert_hidden(api, secret, request, access, resources):
    """Assert that the response is the same as if `resources` did not exist, and return it."""
    response = send(api, secret, request)
    if _RESOURCE_ID.search(request):
        expect_json(response, 404)
        unknown = send(api, secret, replace_with_unknown_ids(request))
        assert replace_with_unknown_ids(response.text) == unknown.text
    else:
        assert_allowed(response, access)
        owner_ids = _RESOURCE_ID.finditer(repr(vars(resources)))
        assert not [match[0] for match in owner_ids if match[0] in response.text]
    return response


def test_every_route_declares_its_access(routes):
    assert routes.keys() == ACCESS.keys()


@pytest.mark.parametrize("route_name", ACCESS)
def test_a_route_admits_only_its_roles_and_project(
    anonymous_api, routes, shared_resources, route_name
):
    api, route, access = anonymous_api, routes[route_name], ACCESS[route_name]
    request = build_request(route, access, shared_resources)
    if access.role is PUBLIC:
        assert_allowed(send(api, None, request), access)
        return
    expect_json(send(api, None, request), 401)
    rank, publish_at = ROLES.index(access.role), shared_resources.publish_at
    for role, suffix in product(ROLES[:rank], ("", f"@{OWNER}", f"@{OTHER}")):
        expect_json(send(api, role + suffix, request), 403)

    # These requests come first, so that every cache is warm when the other project tries.
    for role, suffix in product(ROLES[rank:], ("", f"@{OWNER}")):
        resources = Resources(api, publish_at) if access.role == "write" else shared_resources
        if role == "results" and publish_at:
            assert_hidden(api, role + suffix, request, access, resources)
        else:
            response = send(api, role + suffix, build_request(route, access, resources))
            assert_allowed(response, access)

    for role in ROLES[rank:]:
        response = assert_hidden(api, f"{role}@{OTHER}", request, access, shared_resources)
        assert f'"{OWNER}"' not in response.text
