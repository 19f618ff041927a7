"""The commands in the docs run as written, and print what the docs show."""

import pytest

from tests.support.infrastructure.servers import Server
from tests.support.pages import run_page


@pytest.fixture(scope="module")
def server():
    """With the default, generated key, so that a command that omits it fails."""
    with Server(generates_key=True) as default_server:
        yield default_server


@pytest.mark.parametrize(
    ("page", "examinees"),
    [
        ("README.md", 800),
        ("docs/walkthrough.md", 800),
        ("docs/three-exams.md", 300),
        ("docs/serial-exam.md", 299),
        ("docs/three-sittings.md", 40),
    ],
)
def test_a_page_runs_as_written(server, tmp_path, page, examinees):
    blocks = run_page(page, server.url, tmp_path, EXAMLENS_DATA_DIR=server.data_dir)
    compared = [(printed, expected) for printed, expected in blocks if expected]
    assert [printed for printed, _ in compared] == [expected for _, expected in compared] != []
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == examinees + 1
