"""Write an analysis to a directory of files."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic_core import to_json

from examlens.analysis.pipeline.in_process import Analysis
from examlens.analysis.pipeline.stages import DOCUMENT_STAGES
from examlens.analysis.scoring.column_tree import encode_rows
from examlens.analysis.similarity.report import SimilarityReport
from examlens.core.documents import Document
from examlens.core.errors import ConflictError
from examlens.report.context import ReportContext, has_score_conversion
from examlens.report.exports import tables
from examlens.report.exports.junit import render_junit_xml
from examlens.report.exports.rater_tables import render_discrepancy_csv, render_rater_csv
from examlens.report.exports.similarity_tables import render_center_csv, render_pair_csv
from examlens.report.page import render_report
from examlens.report.printed_files import (
    FILE_NAME_PATTERN,
    Files,
    plan_candidate_report_files,
    plan_group_report_files,
)
from examlens.schemas.results.raters import RaterResults, RatingDiscrepancy

_JSON_BATCH_SIZE = 10_000
_CALIBRATION_FILE, _SCORE_TABLE_FILE = "calibration.json", "score-table.csv"
_SIMILARITY_FILES: dict[str, Callable[[SimilarityReport], bytes]] = {
    "similar-pairs.json": lambda report: _render_similarity_json(report, report.pairs),
    "similar-pairs.csv": lambda report: render_pair_csv(report.pairs),
    "similar-clusters.json": lambda report: _render_similarity_json(report, report.clusters),
    "similar-centres.json": lambda report: _render_similarity_json(
        report, report.summarize_centers()
    ),
    "similar-centres.csv": lambda report: render_center_csv(report.summarize_centers()),
}
_RATER_FILES = "raters.csv", "rating-discrepancies.csv", "rating-discrepancies.json"
_DOCUMENT_FILES = [f"{stage.name}.json" for stage in DOCUMENT_STAGES]
_OPTIONAL_FILES = (
    _CALIBRATION_FILE,
    _SCORE_TABLE_FILE,
    *_SIMILARITY_FILES,
    *_RATER_FILES,
    *_DOCUMENT_FILES,
)


def write_output_directory(
    analysis: Analysis,
    output_directory: Path,
    input_paths: Collection[Path | None],
    *,
    candidate_reports: bool = False,
    group_reports: str | None = None,
) -> None:
    """Replace a previous run's results atomically, without modifying any file in `input_paths`.

    The JSON files have the same content as the API's responses. `candidate_reports` adds
    a printable report per examinee, and `group_reports` one per value of that attribute.
    """
    printed_files: Files = {}
    if group_reports is not None:
        analysis.exam.contents.check_attribute(group_reports, "group_reports")
        printed_files |= plan_group_report_files(analysis, group_reports)
    if candidate_reports:
        printed_files |= plan_candidate_report_files(analysis, group_reports)
    result = analysis.result
    files: dict[str, Iterable[bytes]] = {
        "summary.json": [to_json(result.summary)],
        "items.json": [to_json({"data": result.items, "next_cursor": None})],
        "items.csv": [tables.render_item_csv(result.items)],
        "examinees.json": _stream_examinee_json(analysis),
        "examinees.csv": tables.stream_score_csv(analysis),
        "junit.xml": [render_junit_xml(result.summary, result.items)],
        "report.html": [_render_analysis_report(analysis, printed_files).encode()],
        **printed_files,
    }
    if result.calibration:
        files[_CALIBRATION_FILE] = [to_json(result.calibration, indent=1)]
    if has_score_conversion(result.summary):
        files[_SCORE_TABLE_FILE] = [tables.render_score_table_csv(analysis.score_tables)]
    if analysis.similarity:
        files |= {name: [render(analysis.similarity)] for name, render in _SIMILARITY_FILES.items()}
    files |= {f"{name}.json": [to_json(value)] for name, value in analysis.documents.items()}
    if analysis.raters:
        files |= _render_rater_files(analysis.raters, analysis.list_discrepancies())
    existing_names = (path.name for path in output_directory.glob("*.html"))
    optional_names = [*_OPTIONAL_FILES, *filter(FILE_NAME_PATTERN.fullmatch, existing_names)]
    write_files(output_directory, files, input_paths, "summary.json", optional_names)


def write_files(
    output_directory: Path,
    files: Mapping[str, Iterable[bytes]],
    input_paths: Collection[Path | None],
    summary_name: str,
    optional_names: Collection[str],
) -> None:
    """Write `files` atomically. If `summary_name` exists, also remove stale `optional_names`."""
    previous_names = _find_previous_results(
        output_directory, files, input_paths, summary_name, optional_names
    )
    with ExitStack() as rollback:
        for directory in reversed(
            [path for path in (output_directory, *output_directory.parents) if not path.exists()]
        ):
            directory.mkdir(exist_ok=True)
            rollback.callback(_remove_if_empty, directory)
        _replace_files(output_directory, previous_names, files)
        rollback.pop_all()


def _render_analysis_report(analysis: Analysis, printed_names: Iterable[str]) -> str:
    context = ReportContext(
        analyzed_at=datetime.now(UTC),
        scheme=analysis.exam.scheme,
        score_tables=analysis.score_tables,
        similarity=analysis.similarity,
        penalty=analysis.penalty_analysis,
        compromise=analysis.compromise,
        printed_reports=[(name, name) for name in printed_names],
        raters=analysis.raters,
    )
    return render_report(analysis.result.summary, analysis.result.items, context)


def _find_previous_results(
    output_directory: Path,
    names: Collection[str],
    input_paths: Collection[Path | None],
    summary_name: str,
    optional_names: Collection[str],
) -> list[str]:
    """Return the existing result files to remove before the files in `names` are written."""

    def is_input(path: Path) -> bool:
        return path.exists() and any(
            input_path and path.samefile(input_path) for input_path in input_paths
        )

    for path in (output_directory / name for name in names):
        if is_input(path):
            raise ConflictError(
                f"The results would overwrite the input {path}. Choose another --out."
            )
        if path.is_dir():
            raise ConflictError(
                f"The results would replace the directory {path}. Choose another --out."
            )
    previous_names = [name for name in names if os.path.lexists(output_directory / name)]
    # Without a previous run's summary, a file with an optional name belongs to the user.
    if summary_name in previous_names:
        stale_paths = (output_directory / name for name in optional_names if name not in names)
        previous_names += [
            path.name for path in stale_paths if path.is_file() and not is_input(path)
        ]
    return previous_names


def _replace_files(
    output_directory: Path, previous_names: Sequence[str], files: Mapping[str, Iterable[bytes]]
) -> None:
    """Write `files` to a staging directory, then rename them, with rollback on failure."""
    # Inside `output_directory`, because a rename cannot cross file systems.
    staging_directory = Path(tempfile.mkdtemp(prefix=".examlens-", dir=output_directory))
    new_directory, backup_directory = staging_directory / "new", staging_directory / "old"
    try:
        new_directory.mkdir()
        backup_directory.mkdir()
        for name, chunks in files.items():
            with (new_directory / name).open("wb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())  # some file systems report a full disk only on fsync
            if (output_directory / name).exists():
                shutil.copymode(
                    output_directory / name, new_directory / name
                )  # preserve restrictive permissions
        # Remove all previous files first, so that even a killed process never mixes two runs.
        moves = [(output_directory / name, backup_directory / name) for name in previous_names]
        _move_all(moves + [(new_directory / name, output_directory / name) for name in files])
        shutil.rmtree(backup_directory, ignore_errors=True)
    finally:
        shutil.rmtree(new_directory, ignore_errors=True)
        # If the rollback failed, the backup is the only copy of the previous results.
        _remove_if_empty(backup_directory)
        _remove_if_empty(staging_directory)


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    with ExitStack() as rollback:
        for source, target in moves:
            source.replace(target)
            rollback.callback(target.replace, source)
        rollback.pop_all()


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _render_rater_files(
    results: RaterResults, discrepancies: Sequence[RatingDiscrepancy]
) -> dict[str, Iterable[bytes]]:
    contents = (
        render_rater_csv(results.raters),
        render_discrepancy_csv(discrepancies),
        to_json({"data": discrepancies, "next_cursor": None}),
    )
    page = {"data": results.raters, "next_cursor": None, "summary": results.summarize()}
    files: dict[str, Iterable[bytes]] = {"raters.json": [to_json(page)]}
    return files | {name: [content] for name, content in zip(_RATER_FILES, contents, strict=True)}


def _render_similarity_json(report: SimilarityReport, entries: Sequence[Document]) -> bytes:
    return to_json({"data": entries, "next_cursor": None, "summary": report.summarize()})


def _stream_examinee_json(analysis: Analysis) -> Iterator[bytes]:
    for start in range(0, analysis.examinee_count, _JSON_BATCH_SIZE):
        rows = encode_rows(analysis.get_scores(start, start + _JSON_BATCH_SIZE).to_columns())
        yield (b"," if start else b'{"data":[') + b",".join(rows)
    yield b'],"next_cursor":null}'
