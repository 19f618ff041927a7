"""An output directory contains exactly one complete run."""

import errno
from pathlib import Path

import pytest

from examlens.core.errors import ConflictError
from examlens.report.exports import tables
from examlens.report.output_directory import write_output_directory
from tests.support.exams import analyze_outcomes, draw_outcomes


@pytest.fixture(scope="module")
def calibrated():
    return analyze_outcomes(draw_outcomes("2pl", 80, 4), steps=["scoring"])


@pytest.fixture(scope="module")
def uncalibrated():
    return analyze_outcomes(draw_outcomes("2pl", 60, 3), steps=["profiles"])


@pytest.fixture
def output_directory(tmp_path, calibrated):
    """A directory with a previous run's results and unrelated user files."""
    write_output_directory(calibrated, tmp_path / "out", input_paths=())
    (tmp_path / "out/letters").mkdir()
    (tmp_path / "out/letters/summary.json").write_text("mine")
    (tmp_path / "out/notes.txt").write_text("mine")
    return tmp_path / "out"


def read_tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.is_file() and path.read_bytes()
        for path in directory.rglob("*")
    }


def inject_write_error(monkeypatch, error):
    def stream_failing_csv(_analysis):
        yield b"examinee_id"
        raise error

    monkeypatch.setattr(tables, "stream_score_csv", stream_failing_csv)


def test_a_run_replaces_previous_results_and_preserves_user_files(
    output_directory, tmp_path, uncalibrated
):
    assert "calibration.json" in read_tree(output_directory)
    write_output_directory(uncalibrated, output_directory, input_paths={None})
    write_output_directory(uncalibrated, tmp_path / "fresh", input_paths=())
    user_files = {"letters": False, "letters/summary.json": b"mine", "notes.txt": b"mine"}
    assert read_tree(output_directory) == read_tree(tmp_path / "fresh") | user_files
    assert len(read_tree(output_directory)) == 7 + len(user_files)


def test_an_input_calibration_is_preserved(output_directory, calibrated, uncalibrated):
    before, input_path = (
        read_tree(output_directory),
        output_directory / "letters/../calibration.json",
    )
    with pytest.raises(ConflictError, match="overwrite the input"):
        write_output_directory(calibrated, output_directory, input_paths={input_path})
    assert read_tree(output_directory) == before
    write_output_directory(uncalibrated, output_directory, input_paths={input_path})
    assert input_path.read_bytes() == before["calibration.json"]
    assert read_tree(output_directory)["summary.json"] != before["summary.json"]


def test_a_calibration_without_a_previous_run_is_preserved(tmp_path, uncalibrated):
    (tmp_path / "calibration.json").write_text("mine")
    write_output_directory(uncalibrated, tmp_path, input_paths=())
    assert (tmp_path / "calibration.json").read_text() == "mine"


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_an_error_in_writing_changes_nothing(output_directory, uncalibrated, monkeypatch, error):
    before = read_tree(output_directory)
    inject_write_error(monkeypatch, error)
    for directory in (output_directory, output_directory / "new/deeper"):
        with pytest.raises(type(error)):
            write_output_directory(uncalibrated, directory, input_paths=())
        assert read_tree(output_directory) == before


def inject_rename_errors(monkeypatch, failing_calls):
    replace, call_indices = Path.replace, iter(range(100))

    def replace_or_fail(source, target):
        if next(call_indices) in failing_calls:
            raise PermissionError("the file is open in another program")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)


@pytest.mark.parametrize("failing", [0, 6, 7, 12])  # seven renames out, then six in
def test_an_error_in_renaming_changes_nothing(output_directory, uncalibrated, monkeypatch, failing):
    before = read_tree(output_directory)
    inject_rename_errors(monkeypatch, {failing})
    with pytest.raises(PermissionError):
        write_output_directory(uncalibrated, output_directory, input_paths=())
    assert read_tree(output_directory) == before


def test_a_failed_rollback_keeps_the_backup(output_directory, uncalibrated, monkeypatch):
    before = read_tree(output_directory)
    inject_rename_errors(monkeypatch, range(7, 100))
    with pytest.raises(PermissionError):
        write_output_directory(uncalibrated, output_directory, input_paths=())
    assert set(read_tree(output_directory).values()) == set(before.values())


def test_a_directory_with_a_result_file_name_is_rejected(output_directory, uncalibrated):
    (output_directory / "report.html").unlink()
    (output_directory / "letters").rename(output_directory / "report.html")
    before = read_tree(output_directory)
    with pytest.raises(ConflictError, match="replace the directory"):
        write_output_directory(uncalibrated, output_directory, input_paths=())
    assert read_tree(output_directory) == before


def test_file_permissions_are_preserved(output_directory, uncalibrated):
    (output_directory / "examinees.csv").chmod(0o600)
    write_output_directory(uncalibrated, output_directory, input_paths=())
    assert (output_directory / "examinees.csv").stat().st_mode & 0o777 == 0o600
