"""`examlens assemble` and `examlens.assemble`."""

import io
import json
import subprocess
import sys

import polars as pl
import pytest
from typer.testing import CliRunner

import examlens
from examlens.cli.main import app
from examlens.core.errors import ConflictError
from examlens.core.limits import Limits
from examlens.exams.uploads.options import Options
from examlens.ingest.upload import read_files
from tests.support.simulation.assembly import NO_TIME_LIMIT, TARGETS

ITEMS = """\
item_id,a,b,b_steps,key,points,topics,area
=q1,1.1,-1,,B,,algebra|logic,x
q2,0.9,0,,C,2,algebra,y
q3,1.3,,-0.5|0.5,,,,x
q4,1.0,1,,A,,logic,y
"""
REQUEST = {"item_count": 4, "targets": TARGETS, "max_iterations": 2} | NO_TIME_LIMIT


def run_command(directory, request, *arguments):
    (directory / "items.csv").write_text(ITEMS)
    (directory / "request.json").write_text(json.dumps(request))
    paths = [directory / "items.csv", "--request", directory / "request.json"]
    command = ["assemble", *paths, "--out", directory / "results", *arguments]
    return CliRunner().invoke(app, list(map(str, command)))


def test_form_is_the_items_file_of_the_next_upload(tmp_path):
    result = run_command(tmp_path, REQUEST, "--standards", '{"pass": 0}')
    assert result.exit_code == 0, result.output
    assert "raw cut 'pass' 4" in result.output  # 0.75 + 2 × 0.5 + 1 + 0.27 points
    results = tmp_path / "results"
    assert (results / "forms.csv").read_text() == "form,item_id\n1,'=q1\n1,q2\n1,q3\n1,q4\n"
    responses = io.BytesIO(b"examinee_id,=q1,q2,q3,q4\ne1,B,C,2,A\ne2,A,C,1,B\ne3,B,A,0,C\n")
    with (results / "form-1.csv").open("rb") as items:
        scheme = read_files(responses, items, None, Options(), Limits()).scheme
    assert [(i.item_id, i.key, i.points_correct, i.max_score, i.topics) for i in scheme.items] == [
        ("=q1", "B", None, None, ["algebra", "logic"]),
        ("q2", "C", 2, None, ["algebra"]),
        ("q3", None, None, 2, []),
        ("q4", "A", None, None, ["logic"]),
    ]


def test_infeasible_request_exits_with_1_and_removes_earlier_forms(tmp_path):
    assert run_command(tmp_path, REQUEST).exit_code == 0
    constraints = [{"name": "X", "where": {"area": "x"}, "min": 3}]
    result = run_command(tmp_path, REQUEST | {"constraints": constraints})
    assert result.exit_code == 1
    assert "X. Items missing over all forms: at least 1." in result.output
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["assembly.json"]


def test_invalid_request_exits_with_2(tmp_path):
    result = run_command(tmp_path, REQUEST | {"item_count": 0})
    assert result.exit_code == 2
    assert "request, item_count" in result.output
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_data_frame_gives_the_same_result_as_its_file(tmp_path, library):
    (tmp_path / "items.csv").write_text(ITEMS)
    if library == "polars":
        steps = pl.col("b_steps").str.split("|").cast(pl.List(pl.Float64))
        frame = pl.read_csv(tmp_path / "items.csv").with_columns(steps)
    else:
        frame = pytest.importorskip("pandas").read_csv(tmp_path / "items.csv", index_col="item_id")
    request = REQUEST | {"form_count": 2, "item_count": 2}
    assembly = examlens.assemble(frame, request)
    assert assembly.summary == examlens.assemble(tmp_path / "items.csv", request).summary
    assert assembly.forms["form"].to_list() == [1, 1, 2, 2]


def test_results_do_not_overwrite_an_input(tmp_path):
    (tmp_path / "form-1.csv").write_text(ITEMS)
    with pytest.raises(ConflictError):
        examlens.assemble(tmp_path / "form-1.csv", REQUEST).write(tmp_path)
    assert (tmp_path / "form-1.csv").read_text() == ITEMS


def test_importing_the_package_loads_no_dependency():
    code = "import examlens, sys; print({'numpy', 'polars', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
