"""`examlens.analyze`: a complete analysis in the calling process."""

import os
import warnings
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from examlens.analysis.pipeline.in_process import Analysis, analyze_exam
from examlens.analysis.planning.population import check_populations
from examlens.core.documents import Document
from examlens.core.errors import Fault, InputError
from examlens.core.json_parsing import parse_json, validate_document
from examlens.core.limits import Limits
from examlens.core.progress import Progress
from examlens.exams.uploads.options import Options, Reading
from examlens.ingest.upload import read_files
from examlens.library.inputs import (
    TableInput,
    check_key_count,
    get_input_path,
    open_input,
    open_responses,
)
from examlens.report.exports.rater_tables import build_discrepancy_frame, build_rater_frame
from examlens.report.exports.tables import build_item_frame, iter_score_frames
from examlens.report.output_directory import write_output_directory
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.penalty.results import PenaltyAnalysis
from examlens.schemas.results.compromise import Compromise
from examlens.schemas.results.raters import RaterSummary
from examlens.schemas.results.similarity import SimilaritySummary, SimilarPair
from examlens.schemas.results.summary import Summary

type CalibrationInput = str | os.PathLike[str] | CalibrationDocument | Mapping[str, Any]


class AnalysisResult:
    """The results of `analyze`, with the same columns and fields as the service's."""

    def __init__(self, analysis: Analysis, input_paths: Collection[Path]) -> None:
        self._analysis, self._input_paths = analysis, input_paths

    def __repr__(self) -> str:
        summary = self.summary
        return f"<AnalysisResult: {summary.examinee_count} examinees, {summary.item_count} items>"

    @cached_property
    def examinees(self) -> pl.DataFrame:
        """One row per examinee, in input order, with the columns of `examinees.parquet`."""
        return pl.concat(iter_score_frames(self._analysis, None))

    @cached_property
    def items(self) -> pl.DataFrame:
        """One row per item, with the columns of `items.csv`."""
        return build_item_frame(self._analysis.result.items)

    @property
    def summary(self) -> Summary:
        return self._analysis.result.summary

    @property
    def calibration(self) -> CalibrationDocument | None:
        """None if the analysis estimated no parameters."""
        return self._analysis.result.calibration

    @property
    def penalty_analysis(self) -> PenaltyAnalysis | None:
        """None if no section has a penalty and `job` does not ask for the analysis."""
        return self._analysis.penalty_analysis

    @property
    def reading(self) -> Reading:
        """How the inputs were read, including skipped rows and columns."""
        return self._analysis.exam.reading

    @property
    def documents(self) -> Mapping[str, Document]:
        """The results of the optional stages that `job` enabled, by stage name."""
        return self._analysis.documents

    @property
    def similarity_summary(self) -> SimilaritySummary | None:
        similarity = self._analysis.similarity
        return similarity.summarize() if similarity else None

    @property
    def similar_pairs(self) -> list[SimilarPair] | None:
        similarity = self._analysis.similarity
        return similarity.pairs if similarity else None

    @cached_property
    def raters(self) -> pl.DataFrame | None:
        """One row per rater and section, with the columns of `raters.csv`. None without ratings."""
        results = self._analysis.raters
        return build_rater_frame(results.raters) if results else None

    @property
    def rater_summary(self) -> RaterSummary | None:
        results = self._analysis.raters
        return results.summarize() if results else None

    @cached_property
    def rating_discrepancies(self) -> pl.DataFrame | None:
        """The scripts that need another rating, with the columns of `rating-discrepancies.csv`."""
        analysis = self._analysis
        return build_discrepancy_frame(analysis.list_discrepancies()) if analysis.raters else None

    @property
    def compromise(self) -> Compromise | None:
        """None unless `job` has `compromise`."""
        return self._analysis.compromise

    def write(
        self,
        output_directory: str | os.PathLike[str],
        *,
        candidate_reports: bool = False,
        group_reports: str | None = None,
    ) -> None:
        """Write the files of `examlens analyze`, replacing those of an earlier run atomically.

        `candidate_reports` adds a printable report per examinee. `group_reports` names an
        attribute, such as "school", and adds a report per value of it.
        """
        write_output_directory(
            self._analysis,
            Path(output_directory),
            self._input_paths,
            candidate_reports=candidate_reports,
            group_reports=group_reports,
        )


def analyze(
    responses: TableInput | None = None,
    items: TableInput | None = None,
    booklets: TableInput | None = None,
    options: Mapping[str, Any] | None = None,
    job: Mapping[str, Any] | None = None,
    *,
    ratings: TableInput | None = None,
    calibration: CalibrationInput | None = None,
    limits: Limits | None = None,
    progress: Progress = lambda label, fraction: None,
) -> AnalysisResult:
    """Calibrate and score an exam, and check its items.

    `responses`, `items`, `booklets` and `ratings` are each a path, a Polars or pandas data frame,
    or a NumPy array. With `ratings`, `responses` is optional.

    `options` are an upload's options, and `job` a job's settings. The exam is scored with
    `calibration`, or equated to it if `job` has `anchors`. `progress` receives the current stage
    and the fraction done. Invalid input raises `InputError`, whose `faults` locate each problem.
    """
    upload_options = validate_document(Options, {} if options is None else options, "options")
    settings, reference = _resolve_settings({} if job is None else job, calibration)
    name_path = get_input_path(ratings if responses is None else responses)
    if name_path and not upload_options.name:
        upload_options = upload_options.model_copy(update={"name": name_path.name})
    check_key_count(responses, items, upload_options)
    with ExitStack() as stack:
        responses_file = None
        if responses is not None:
            responses_file, upload_options = open_responses(responses, upload_options)
            stack.enter_context(responses_file)
        items_file, booklets_file, ratings_file = (
            None if table is None else stack.enter_context(open_input(table, parameter))
            for parameter, table in (("items", items), ("booklets", booklets), ("ratings", ratings))
        )
        exam = read_files(
            responses_file,
            items_file,
            booklets_file,
            upload_options,
            limits or Limits(),
            ratings=ratings_file,
        )
    paths = filter(None, map(get_input_path, (responses, items, booklets, ratings, calibration)))
    input_paths = [path.absolute() for path in paths]
    return AnalysisResult(analyze_exam(exam, settings, reference, progress), input_paths)


def _resolve_settings(
    job: Mapping[str, Any], calibration: CalibrationInput | None
) -> tuple[AnalysisSettings, CalibrationDocument | None]:
    """`calibration` takes the role of `calibration_id`, also within `anchors`."""
    reference = None
    if calibration is not None and isinstance(job, Mapping):
        path = get_input_path(calibration)
        document = parse_json(path.read_bytes(), "calibration") if path else calibration
        reference = validate_document(CalibrationDocument, document, "calibration")
        for warning in check_populations(reference):
            warnings.warn(warning.message, stacklevel=3)
        reference_id = {"calibration_id": path.name if path else "calibration"}
        if isinstance(anchors := job.get("anchors"), Mapping):
            job = {**job, "anchors": {**anchors, **reference_id}}
        else:
            job = {**job, **reference_id}
    settings = validate_document(AnalysisSettings, job, "job")
    if (settings.calibration_id or settings.anchors) and not reference:
        message = (
            "`calibration_id` or `bank_id` refers to a service's database; pass the calibration "
            "itself as `calibration` (--calibration)"
        )
        raise InputError(Fault(message=message, file="job"))
    return settings, reference
