"""Writing a job's results under their names, and reading its documents back."""

from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from examlens.analysis.data.imports import SourceRemainder
from examlens.analysis.data.scores import RANK_COLUMNS, Scores
from examlens.analysis.pipeline.exam_summary import ExamResult
from examlens.analysis.scoring.totals import Findings, Totals
from examlens.analysis.section.finalization import SectionReport
from examlens.analysis.similarity.screening import Screening, ScreeningResult
from examlens.core.documents import Document
from examlens.core.errors import NotFoundError
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.score_table import ScoreTable
from examlens.schemas.results.summary import (
    BookletMixup,
    Caution,
    SectionSummary,
    Summary,
    TopicSummary,
)
from examlens.storage.database import Database, insert_all
from examlens.storage.queue.tasks import Claim, complete_task
from examlens.storage.repositories.calibrations import insert_calibration, mark_superseded
from examlens.storage.repositories.jobs import build_job_not_found
from examlens.storage.repositories.scores import RANKS, build_score_rows, load_scores
from examlens.storage.tables import item_reports, jobs, result_chunks, result_documents

TOTALS, RELEASE, EXAM, SIMILARITY = "totals", "release", "exam", "similarity"
DOCUMENT = "document"  # the kind under which a document stage's value is stored
_TOPICS = TypeAdapter(dict[str, TopicSummary])
_MIXUPS, _WARNINGS = TypeAdapter(list[BookletMixup]), TypeAdapter(list[Caution])
_REMAINDERS = TypeAdapter(dict[str, SourceRemainder])
_SCORE_TABLES = TypeAdapter(list[ScoreTable])
_SCREENING_RESULT = TypeAdapter(ScreeningResult)


def get_section_result_name(section: str) -> str:
    """Return the name of a section's result. The prefix lets a section be called `totals`."""
    return f"section:{section}"


def get_stage_result_name(section: str) -> str:
    """Return the name of a sharded section's intermediate results."""
    return f"stages:{section}"


def save_section(
    database: Database,
    task: Claim,
    section: str,
    result: SectionReport,
    scores: Scores,
    *,
    is_sharded: bool = False,
) -> None:
    """Store a section's results. If `is_sharded`, its shards have stored all but the ranks."""
    name, documents = (
        get_section_result_name(section),
        {"summary": result.summary.model_dump_json()},
    )
    if result.calibration:
        documents["calibration"] = result.calibration.model_dump_json()
    documents["score_tables"] = _SCORE_TABLES.dump_json(result.score_tables).decode()
    # Encoded first, to keep the job's lock and SQLite's write lock short.
    if is_sharded:
        ranks = {column: scores[column] for column in RANK_COLUMNS}
        chunks = list(build_score_rows(task.job_id, RANKS + name, ranks))
    else:
        chunks = list(build_score_rows(task.job_id, name, scores))
    reports = [
        {
            "job_id": task.job_id,
            "place": item_index,
            "report": item.model_dump_json(),
            **item.model_dump(include={"item_id", "section", "verdict"}),
        }
        for item_index, item in result.items.items()
    ]
    with complete_task(database, task) as connection:
        _insert_documents(connection, task.job_id, name, documents)
        insert_all(connection, result_chunks, chunks)
        insert_all(connection, item_reports, reports)
        if is_sharded:  # delete the intermediate results
            for stages in (result_documents, result_chunks):
                is_stage = (
                    stages.c.job_id == task.job_id,
                    stages.c.name == get_stage_result_name(section),
                )
                connection.execute(stages.delete().where(*is_stage))


def save_totals(database: Database, task: Claim, totals: Totals) -> None:
    documents = {
        "mixups": _MIXUPS.dump_json(totals.findings.mixups).decode(),
        "warnings": _WARNINGS.dump_json(totals.findings.warnings).decode(),
        "topics": _TOPICS.dump_json(totals.findings.topics).decode(),
        "source_remainders": _REMAINDERS.dump_json(totals.findings.source_remainders).decode(),
    }
    save_result(database, task, TOTALS, documents, totals.scores)


def save_screening(database: Database, task: Claim, screening: Screening) -> None:
    documents = {"found": _SCREENING_RESULT.dump_json(screening.result).decode()}
    save_result(database, task, SIMILARITY, documents, screening.examinees)


def save_result(
    database: Database,
    task: Claim,
    name: str,
    documents: dict[str, str],
    scores: Scores | None = None,
) -> None:
    """Complete `task`, storing `documents` by kind, and any `scores`, under `name`."""
    chunks = list(build_score_rows(task.job_id, name, scores)) if scores else []
    with complete_task(database, task) as connection:
        _insert_documents(connection, task.job_id, name, documents)
        insert_all(connection, result_chunks, chunks)


def save_exam(database: Database, task: Claim, result: ExamResult, release: Scores) -> None:
    chunks = list(build_score_rows(task.job_id, RELEASE, release)) if release else []
    documents = {"summary": result.summary.model_dump_json()}
    with complete_task(database, task) as connection:
        _insert_documents(connection, task.job_id, EXAM, documents)
        insert_all(connection, result_chunks, chunks)
        if result.calibration:
            calibration = insert_calibration(connection, result.calibration, task.job_id)
            job = (
                jobs.update().where(jobs.c.id == task.job_id).values(calibration_id=calibration.id)
            )
            mark_superseded(
                connection, connection.execute(job.returning(jobs.c.dataset_id)).scalar_one()
            )


def _insert_documents(
    connection: Connection, job_id: str, name: str, documents: dict[str, str]
) -> None:
    rows = (
        {"job_id": job_id, "name": name, "kind": kind, "document": document}
        for kind, document in documents.items()
    )
    insert_all(connection, result_documents, rows)


def _load_documents(database: Database, job_id: str, name: str) -> dict[str, str]:
    """Load the documents of the result `name`, by kind."""
    query = select(result_documents.c.kind, result_documents.c.document).where(
        result_documents.c.job_id == job_id, result_documents.c.name == name
    )
    if rows := database.read(query):
        return {row.kind: row.document for row in rows}
    raise build_job_not_found(job_id)


def load_document[T: Document](
    database: Database, job_id: str, stage_name: str, document_type: type[T]
) -> T:
    """Load the value of a document stage that the job ran."""
    return document_type.model_validate_json(
        _load_documents(database, job_id, stage_name)[DOCUMENT]
    )


def find_document[T: Document](
    database: Database, job_id: str, stage_name: str, document_type: type[T]
) -> T | None:
    """As `load_document`, but return None if the job did not run the stage."""
    try:
        return load_document(database, job_id, stage_name, document_type)
    except NotFoundError:
        return None


def load_section(database: Database, job_id: str, section: str) -> SectionReport:
    documents = _load_documents(database, job_id, get_section_result_name(section))
    calibration = documents.get("calibration")
    return SectionReport(
        SectionSummary.model_validate_json(documents["summary"]),
        load_items(database, job_id, {"section": section}),
        SectionCalibration.model_validate_json(calibration) if calibration else None,
    )


def load_score_tables(database: Database, job_id: str, section: str) -> list[ScoreTable] | None:
    """Load a section's score tables, or None for a job from a version without them."""
    stored = _load_documents(database, job_id, get_section_result_name(section)).get("score_tables")
    return None if stored is None else _SCORE_TABLES.validate_json(stored)


def load_findings(database: Database, job_id: str) -> Findings:
    documents = _load_documents(database, job_id, TOTALS)
    return Findings(
        _MIXUPS.validate_json(documents["mixups"]),
        _WARNINGS.validate_json(documents["warnings"]),
        _TOPICS.validate_json(documents["topics"]),
        _REMAINDERS.validate_json(documents.get("source_remainders", "{}")),
    )


def load_screening(database: Database, job_id: str, examinee_count: int) -> Screening:
    result = _SCREENING_RESULT.validate_json(_load_documents(database, job_id, SIMILARITY)["found"])
    return Screening(result, load_scores(database, job_id, SIMILARITY, 0, examinee_count))


def load_items(
    database: Database,
    job_id: str,
    filters: dict[str, Any],
    first: int = 0,
    limit: int | None = None,
) -> dict[int, ItemReport]:
    """Load the item reports that match `filters`, by item index."""
    query = select(item_reports.c.place, item_reports.c.report).where(
        item_reports.c.job_id == job_id,
        item_reports.c.place >= first,
        *(item_reports.c[name] == value for name, value in filters.items()),
    )
    rows = database.read(query.order_by(item_reports.c.place).limit(limit))
    return {row.place: ItemReport.model_validate_json(row.report) for row in rows}


def load_summary(database: Database, job_id: str) -> Summary:
    return Summary.model_validate_json(_load_documents(database, job_id, EXAM)["summary"])
