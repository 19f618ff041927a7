"""`find_differences` accepts new fields, and reports every changed value."""

import pytest

from tests.released.recording import RELEASE_DIRECTORIES, find_differences


def test_the_fixtures_are_found():
    """Without them, pytest would skip the other tests here."""
    assert {"c870fe0", "b62649a"} <= set(RELEASE_DIRECTORIES)


@pytest.mark.parametrize(
    ("kind", "expected", "actual", "is_compatible"),
    [
        ("stored", {"a": [{"b": 1}]}, {"a": [{"b": 1, "new": 2}], "new": 3}, True),
        ("stored", {"a": None}, {}, False),
        ("stored", {"a": [1]}, {"a": [1, 2]}, False),
        ("stored", {"a": [1, 2]}, {"a": [2, 1]}, False),
        ("stored", {"a": True}, {"a": 1}, False),
        ("stored", {"a": {}}, {"a": None}, False),
        ("stored", {"proficiency": 0.5}, {"proficiency": 0.5 + 1e-15}, False),
        ("record", {"proficiency": 0.5}, {"proficiency": 0.5 + 1e-15}, False),
        ("record", {"profiles": {"y": [0.5]}}, {"profiles": {"y": [0.500001]}}, True),
        ("live scores", {"proficiency": 0.5}, {"proficiency": 0.500001}, True),
        ("live scores", {"proficiency": 0.5}, {"proficiency": 0.50001}, False),
        ("live scores", {"proficiency": 0.5}, {"proficiency": None}, False),
        ("live scores", {"score": 0.5}, {"score": 0.5 + 1e-15}, False),
        ("groups", {"score": {"mean": 0.5}}, {"score": {"mean": 0.500001}}, True),
        ("groups", {"pass_share": 0.5}, {"pass_share": 0.500001}, False),
    ],
)
def test_only_new_fields_and_rounding_errors_pass(kind, expected, actual, is_compatible):
    assert (not list(find_differences(expected, actual, kind))) == is_compatible
