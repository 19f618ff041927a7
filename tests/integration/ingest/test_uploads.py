"""Uploads through a running server."""

from urllib.parse import quote

import pytest

from tests.support.client import expect_json
from tests.support.exports import SHEETS
from tests.unit.ingest.test_sources import WRITERS


@pytest.mark.parametrize("source", WRITERS)
def test_an_export_goes_through_the_service(api, source):
    files = {"responses": WRITERS[source](SHEETS)}
    dataset = expect_json(api.post("/v1/datasets", files=files), 201)
    assert dataset["reading"]["source"] == source
    examinees = api.run_job(dataset).get("examinees").json()["data"]
    assert [examinee["score"] for examinee in examinees[:3]] == [3.5, 2, 1.5]


def test_an_id_with_a_line_break_can_be_looked_up(api):
    results = api.run_job(api.create_dataset(b'id,"q\n1",q2\n"a\nb",1,0\nc,0,0\n'))
    assert expect_json(results.get(f"examinees/{quote('a' + chr(10) + 'b')}"))["score"] == 1
    assert expect_json(results.get(f"items/{quote('q' + chr(10) + '1')}"))["counts"]["correct"] == 1
