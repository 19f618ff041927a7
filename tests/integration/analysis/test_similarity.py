"""Answer-similarity screening through the API and the command line."""

import csv
import io
import json
from itertools import combinations

import pytest

from examlens.analysis.similarity import screen
from examlens.analysis.similarity.clusters import assign_clusters
from tests.integration.cli.test_analyze import run_analyze
from tests.support.client import expect_json
from tests.support.exams import read_exam, run_analysis
from tests.support.simulation.copied_exam import (
    CENTER_SIZE,
    CLUSTER,
    CLUSTER_CENTER,
    COPIERS,
    IN_DIFFERENT_CENTERS,
    ITEMS,
    JOB,
    SHEETS,
    build_copied_exam,
    format_ids,
)

OPTIONS = {"attribute_columns": ["centre"]}
LISTS = ("similar-pairs", "similar-clusters", "similar-centres")
TABLES = ("similar-pairs.csv", "similar-centres.csv")


@pytest.fixture(scope="module")
def dataset(api):
    return api.create_dataset(*build_copied_exam(), **OPTIONS)


@pytest.fixture(scope="module")
def results(api, dataset):
    return api.run_job(dataset, **JOB)


def list_entries(results, name, **params):
    return results.api.list_all(f"{results.path}/{name}", **params)


def test_clusters_follow_chains_of_pairs():
    assert assign_clusters([(8, 9), (1, 2), (3, 4), (2, 3), (5, 9), (6, 7)]) == [1, 2, 2, 2, 1, 3]
    assert assign_clusters([]) == []


def test_copiers_are_found_across_versions_and_ten_sheets_are_one_cluster(results):
    pairs = list_entries(results, "similar-pairs", limit=7)
    expected = [format_ids(COPIERS), *map(list, combinations(format_ids(CLUSTER), 2))]
    assert sorted(pair["examinee_ids"] for pair in pairs) == sorted(expected)
    assert [entry["p_value"] for entry in pairs] == sorted(entry["p_value"] for entry in pairs)
    clusters = {
        entry["centre"]: entry for entry in list_entries(results, "similar-clusters", limit=1)
    }
    assert {
        name: (entry["examinee_ids"], entry["pair_count"]) for name, entry in clusters.items()
    } == {
        CLUSTER_CENTER: (format_ids(CLUSTER), 45),
        "room02": (format_ids(COPIERS), 1),
    }
    assert all(pair["cluster"] == clusters[pair["centre"]]["cluster"] for pair in pairs)

    (pair,) = list_entries(results, "similar-pairs", centre="room02")
    wrong = results.get_examinees()[format_ids(COPIERS)[0]]["wrong"]
    assert pair["compared_count"] == pair["identical_count"] == ITEMS
    assert pair["identical_wrong_count"] == wrong
    for expected_text in (
        f"{ITEMS} of the {ITEMS} items",
        f"wrong answer to {wrong}.",
        "not proof",
    ):
        assert expected_text in pair["evidence"]


def test_each_center_is_summed_up_and_those_without_one_are_counted(results):
    centers = [list(entry.values()) for entry in list_entries(results, "similar-centres", limit=20)]
    assert centers[:3] == [
        [CLUSTER_CENTER, CENTER_SIZE, 10, 45, 1, 10],
        ["room02", CENTER_SIZE, 2, 1, 1, 2],
        ["room00", CENTER_SIZE, 0, 0, 0, 0],
    ]
    assert len(centers) == SHEETS // CENTER_SIZE
    summary = expect_json(results.get("similar-pairs"))["summary"]
    assert (summary["screened_count"], summary["without_centre_count"]) == (SHEETS - 4, 3)
    assert summary["screened_pair_count"] == sum(n * (n - 1) // 2 for _, n, *_ in centers)
    assert (summary["pair_count"], summary["listed_count"], summary["cluster_count"]) == (46, 12, 2)
    (warning,) = summary["warnings"]
    assert "no value for 'centre', and were compared with nobody: 3." in warning


def test_without_within_all_pairs_are_screened(api, dataset):
    results = api.run_job(dataset, **JOB | {"similarity": {"error_rate": 0.001}})
    clusters = list_entries(results, "similar-clusters")
    assert sorted(entry["examinee_ids"] for entry in clusters) == sorted(
        map(format_ids, (CLUSTER, COPIERS, IN_DIFFERENT_CENTERS))
    )
    (everyone,) = list_entries(results, "similar-centres")
    assert list(everyone.values()) == [None, SHEETS - 1, 14, 47, 3, 10]


def test_the_tables_are_safe_in_a_spreadsheet(results):
    text = results.get("similar-pairs.csv", centre=CLUSTER_CENTER).text
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [
        [entry["first_examinee_id"], entry["second_examinee_id"], entry["centre"]] for entry in rows
    ] == [
        [f"'{value}" for value in (*pair["examinee_ids"], CLUSTER_CENTER)]
        for pair in list_entries(results, "similar-pairs", centre=CLUSTER_CENTER)
    ]
    assert results.get("similar-centres.csv").text.splitlines()[1] == "'=hall,50,10,45,1,10"
    empty = results.get("similar-pairs.csv", centre="room00").text
    assert empty.splitlines() == text.splitlines()[:1]


def test_screening_is_off_by_default_and_changes_no_other_result(api, dataset, results):
    unscreened = api.run_job(dataset, steps=JOB["steps"])
    for path in (*LISTS, *TABLES):
        assert '"similarity": {}' in expect_json(unscreened.get(path), 409)["detail"]
    for path in ("examinees.csv", "items", f"examinees/{format_ids(CLUSTER)[0]}"):
        assert results.get(path).content == unscreened.get(path).content
    summaries = results.get_summary(), unscreened.get_summary()
    for summary in summaries:
        del summary["provenance"]["settings"]["similarity"]
    assert summaries[0] == summaries[1]
    assert format_ids(CLUSTER)[0] not in api.get("/v1/audit").text


@pytest.mark.parametrize(
    ("similarity", "expected_text"),
    [
        ({"within": "room"}, "similarity.within: there is no such attribute"),
        ({"within": "name"}, "no two examinees share a value"),
        ({"error_rate": 0}, "similarity.error_rate"),
    ],
)
def test_an_invalid_screening_is_rejected(api, similarity, expected_text):
    responses = b"id,name,q1,q2\na,Ann,1,0\nb,Bo,0,1\nc,,1,1\n"
    dataset = api.create_dataset(responses, attribute_columns=["name"])
    assert (
        expected_text in expect_json(api.submit_job(dataset, similarity=similarity), 422)["detail"]
    )


def test_too_many_pairs_are_rejected_before_any_work(api, tmp_path):
    rows = (
        f"s{n},{'A,B,A,B,A,B,A,B,A,B' if n % 2 else 'B,A,B,A,B,A,B,A,B,A'}" for n in range(320_000)
    )
    responses, items = tmp_path / "responses.csv", tmp_path / "items.csv"
    responses.write_text("\n".join(["id," + ",".join(f"q{n}" for n in range(10)), *rows]))
    items.write_text("item_id,key\n" + "".join(f"q{n},A\n" for n in range(10)))
    dataset, advice = api.create_dataset(responses, items), "set `within` to an attribute"
    assert advice in expect_json(api.submit_job(dataset, similarity={}), 422)["detail"]
    assert api.list_all("/v1/jobs", dataset_id=dataset["id"]) == []
    ended = run_analyze(
        tmp_path / "out", "--job", '{"similarity": {}}', responses=responses, items=items
    )
    assert (ended.returncode, advice in ended.stderr) == (2, True)


def test_a_truncated_list_has_a_warning(monkeypatch):
    monkeypatch.setattr(screen, "MAX_PAIRS", 40)
    summary = run_analysis(read_exam(*build_copied_exam(), **OPTIONS), **JOB).similarity.summarize()
    assert (summary.pair_count, summary.omitted_pair_count) == (40, 6)
    assert "had no room: at least 6." in summary.warnings[-1]


def test_erasing_an_examinee_takes_them_from_pairs_clusters_and_centers(either_api):
    dataset = either_api.create_dataset(*build_copied_exam(), **OPTIONS)
    results = either_api.run_job(dataset, **JOB)
    for erased_id in format_ids([CLUSTER[-1], COPIERS[0]]):
        erased = either_api.delete(f"/v1/datasets/{dataset['id']}/examinees/{erased_id}")
        assert erased.status_code == 204
        assert not any(erased_id in results.get(path).text for path in (*LISTS, *TABLES))
    (cluster,) = list_entries(results, "similar-clusters")
    assert (cluster["examinee_ids"], cluster["pair_count"]) == (format_ids(CLUSTER[:-1]), 36)
    centers = {
        entry.pop("centre"): list(entry.values())
        for entry in list_entries(results, "similar-centres")
    }
    assert centers[CLUSTER_CENTER] == [CENTER_SIZE - 1, 9, 36, 1, 9]
    assert centers["room02"] == [CENTER_SIZE - 1, 0, 0, 0, 0]


def test_analyze_writes_what_the_service_serves(results, tmp_path):
    files = [tmp_path / f"{name}.csv" for name in ("responses", "keys", "booklets")]
    for file, content in zip(files, build_copied_exam(), strict=True):
        file.write_bytes(content)
    output_directory = tmp_path / "out"

    def run_command(job):
        arguments = "--booklets", files[2], "--options", json.dumps(OPTIONS)
        return run_analyze(
            output_directory,
            *arguments,
            "--job",
            json.dumps(job),
            responses=files[0],
            items=files[1],
        )

    screened = run_command(JOB)
    assert screened.returncode == 0, screened.stderr
    assert "too alike for chance: 46 of" in screened.stdout
    assert "compared with nobody: 3." in screened.stdout
    assert format_ids(CLUSTER)[0] not in screened.stdout
    for name in LISTS:
        assert (
            json.loads((output_directory / f"{name}.json").read_text()) == results.get(name).json()
        )
    for name in TABLES:
        assert (output_directory / name).read_bytes() == results.get(name).content

    assert run_command({"steps": JOB["steps"]}).returncode == 0
    assert not list(
        output_directory.glob("similar-*")
    )  # an earlier run's list must not be mistaken for this one's
