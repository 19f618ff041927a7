"""Run the shell commands of a documentation page."""

import re
import subprocess
import sys

from tests.support.exams import ROOT
from tests.support.infrastructure.servers import build_environment, find_program

BLOCK_PATTERN = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
BLOCK_SEPARATOR = "-- next block --\n"


def run_page(page, url, directory, root=ROOT, **environment):
    """Return the actual and the documented output of each shell block in `page`.

    `root` contains the page and the `examples` directory that it uses.
    """
    for name in ("curl", "jq"):
        find_program(name)
    (directory / "examples").symlink_to(root / "examples")
    (directory / ".venv").symlink_to(sys.prefix)
    commands, expected_outputs = zip(*BLOCK_PATTERN.findall((root / page).read_text()), strict=True)
    script = f"echo '{BLOCK_SEPARATOR.strip()}'\n".join(commands).replace(
        "http://127.0.0.1:8000", url
    )
    bash = ["bash", "-euo", "pipefail", "-c", script]
    process = subprocess.run(
        bash, cwd=directory, env=build_environment(**environment), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return list(zip(process.stdout.split(BLOCK_SEPARATOR), expected_outputs, strict=True))
