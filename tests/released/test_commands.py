"""The commands in a release's docs print the documented output, after the upgrade steps."""

import pytest

from tests.released.recording import RELEASE_DIRECTORIES
from tests.support.infrastructure.servers import Server
from tests.support.pages import run_page

# The number of rows that each page's commands write to scores.csv.
EXAMINEE_COUNTS = {"README.md": 800, "docs/walkthrough.md": 800, "docs/three-exams.md": 300}
# The changes that CHANGELOG.md lists, as replacements in a page's text.
UPGRADE_STEPS = {
    # 0.2.0: the default estimator is no longer the joint EAP.
    '"scale_score":419': '"scale_score":416',
    # 0.3.0: under a penalty, a scale follows the points unless its basis is set.
    '"intercept": 500, "decimals": 0}': '"intercept": 500, "decimals": 0, "basis": "proficiency"}',
}


@pytest.fixture(scope="module")
def server():
    """The upgrade step of 0.3.0 for commands that send no API key."""
    with Server("--no-auth") as server:
        yield server


def write_upgraded_page(release, page, output_directory):
    text = (RELEASE_DIRECTORIES[release] / page).read_text()
    for old, new in UPGRADE_STEPS.items():
        text = text.replace(old, new)
    (output_directory / "page.md").write_text(text)
    (output_directory / "examples").symlink_to(RELEASE_DIRECTORIES[release] / "examples")


@pytest.mark.parametrize(
    ("release", "page"),
    [
        (release, page)
        for release, directory in RELEASE_DIRECTORIES.items()
        for page in EXAMINEE_COUNTS
        if (directory / page).exists()
    ],
)
def test_a_released_page_prints_its_documented_output(
    server, tmp_path, tmp_path_factory, release, page
):
    page_directory = tmp_path_factory.mktemp("page")
    write_upgraded_page(release, page, page_directory)
    blocks = run_page("page.md", server.url, tmp_path, root=page_directory)
    outputs = [(actual, expected) for actual, expected in blocks if expected]
    assert [actual for actual, _ in outputs] == [expected for _, expected in outputs] != []
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == EXAMINEE_COUNTS[page] + 1
