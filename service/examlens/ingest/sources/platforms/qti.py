"""QTI 2.1 and 3 results: a zip archive with an `assessmentResult` document for each attempt."""

import re
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import PurePosixPath
from typing import IO
from xml.etree.ElementTree import Element, ParseError, XMLParser

import polars as pl
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from examlens.core.errors import truncate
from examlens.core.limits import Limits
from examlens.exams.uploads.options import FileReading, Skipped
from examlens.ingest.formats.archives import build_size_error, is_system_file, open_zip
from examlens.ingest.formats.files import peek
from examlens.ingest.formats.signatures import ZIP
from examlens.ingest.formats.table import ROW, Part, Table
from examlens.ingest.parsed.raw_responses import check_size
from examlens.ingest.sources.export import (
    Answer,
    Export,
    Question,
    Source,
    UnreadableExportError,
    parse_cell_number,
)

_MAX_DOCUMENT_BYTES = 16 << 20
_PREAMBLE_BYTES = 2048
_NAMESPACE = b"imsqti_result_v"
_XML_START = re.compile(rb"[\xef\xbb\xbf\xff\xfe\s]*<")
_MAX_CELLS = 100_000_000  # of the table, which has a cell for each attempt and item
_ATTEMPT_COLUMNS = ["sourcedId", "datestamp", "finished", "SCORE"]
_ITEM_SUFFIXES = ("", " SCORE", " correctResponse", " MAXSCORE")  # the columns of an item
_BUILT_IN_VARIABLES = {"numAttempts", "duration"}  # response variables that are not answers


def contains_results(file: IO[bytes], part: Part) -> bool:
    """Return whether `file` is a result document, or a zip archive of them."""
    if not _is_archive(file):
        start = file.read(_PREAMBLE_BYTES).replace(b"\0", b"")
        file.seek(0)
        return bool(_XML_START.match(start)) and _NAMESPACE in start
    with open_zip(file, part) as archive:
        for member in _list_documents(archive)[:3]:  # a manifest may come first
            with archive.open(member) as document:
                if _NAMESPACE in document.read(_PREAMBLE_BYTES).replace(b"\0", b""):
                    return True
    return False


def _is_archive(file: IO[bytes]) -> bool:
    return peek(file).startswith(ZIP)


def _list_documents(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    names = ((member, member.filename.casefold()) for member in archive.infolist())
    return [
        member for member, name in names if name.endswith(".xml") and not is_system_file(member)
    ]


def _read_documents(file: IO[bytes], part: Part, limits: Limits) -> Iterator[tuple[str, bytes]]:
    """Yield each document's file name and content."""
    if not _is_archive(file):
        if len(content := file.read(_MAX_DOCUMENT_BYTES + 1)) > _MAX_DOCUMENT_BYTES:
            raise part.build_error(f"a QTI document is limited to {_MAX_DOCUMENT_BYTES:,} bytes")
        yield f"{part.name}.xml", content
        return
    with open_zip(file, part) as archive:
        members = _list_documents(archive)
        sizes = [member.file_size for member in members]
        if sum(sizes) > limits.max_upload_bytes or max(sizes) > _MAX_DOCUMENT_BYTES:
            raise build_size_error(part, limits)
        for member in members:
            with archive.open(member) as document:
                content = document.read(_MAX_DOCUMENT_BYTES)
            yield member.filename, content


def read_results(file: IO[bytes], part: Part, limits: Limits) -> Table:
    """Read a table with a row for each document, in archive order."""
    rows, skipped, columns = [], [], {name: index for index, name in enumerate(_ATTEMPT_COLUMNS)}
    fallback_ids = []
    for file_name, content in _read_documents(file, part, limits):
        try:
            result = _parse_document(content)
            cells = dict(_iter_cells(result))
        except (
            ParseError,
            DefusedXmlException,
            UnreadableExportError,
            ValueError,
            LookupError,
        ) as error:
            reason = (
                "it declares a document type" if isinstance(error, DefusedXmlException) else error
            )
            message = f"this was read as {QTI.title}, but '{truncate(file_name)}' failed: {reason}"
            raise part.build_error(message) from None
        if not cells:
            skipped.append(Skipped(sheet=file_name, reason="It is no assessmentResult."))
            continue
        rows.append(
            {str(columns.setdefault(name, len(columns))): cell for name, cell in cells.items()}
        )
        fallback_ids.append(_get_fallback_ids(result, file_name))
        check_size(len(rows), len(columns) // len(_ITEM_SUFFIXES) - 1, 0, limits)
        if len(rows) * len(columns) > _MAX_CELLS:
            raise part.build_error("the archive holds too many results; send them as a long table")
    _fill_missing_ids(rows, fallback_ids)
    frame = pl.DataFrame(rows, schema=dict.fromkeys(map(str, columns.values()), pl.String))
    batch = frame.with_row_index(ROW, 1).select(pl.exclude(ROW), ROW)
    return Table.from_batches(
        part, FileReading(format="xml", skipped=skipped), list(columns), iter([batch])
    )


def _parse_document(content: bytes) -> Element:
    """Parse `content`, and drop the namespaces, since a path with a wildcard is matched slowly.

    Only a document type can declare entities. A document without one is safe for the C parser,
    which is several times as fast as defusedxml's.
    """
    if b"<!DOCTYPE" in content.replace(b"\0", b""):  # also in UTF-16
        root = fromstring(content, forbid_dtd=True)
    else:
        parser = XMLParser()
        parser.feed(content)
        root = parser.close()
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def _get_fallback_ids(result: Element, file_name: str) -> tuple[str, str, str]:
    """Return the ids for a document without `sourcedId`, in order of preference."""
    session = result.find("context/sessionIdentifier")
    session_id = "" if session is None else session.get("identifier", "")
    return session_id, PurePosixPath(file_name).stem, file_name


def _fill_missing_ids(rows: list[dict[str, str]], fallback_ids: list[tuple[str, str, str]]) -> None:
    """Fill in the first kind of fallback id that is unique.

    Candidates may share a session, and equal ids would make them attempts of one examinee.
    """
    missing = [index for index, row in enumerate(rows) if not row["0"].strip()]
    existing = {row["0"] for row in rows} | {""}
    for ids in zip(*(fallback_ids[index] for index in missing), strict=True):
        if len(set(ids) - existing) == len(missing):
            for index, examinee_id in zip(missing, ids, strict=True):
                rows[index]["0"] = examinee_id
            return


def _iter_cells(result: Element) -> Iterator[tuple[str, str]]:
    if result.tag != "assessmentResult":
        return
    context, test = result.find("context"), result.find("testResult")
    items = result.findall("itemResult")
    timestamps = [_get_timestamp(entry) for entry in (*items, test) if entry is not None]
    states = {item.get("sessionStatus") for item in items}
    # A skipped item stays `pendingSubmission`, so one submitted item is enough.
    finished = bool(states - {"initial", "pendingSubmission"})
    finished &= test is None or _get_outcome(test, "completionStatus") != "incomplete"
    if finished and states & {"pendingResponseProcessing", "pendingExternalScoring"}:
        raise UnreadableExportError(
            "an item is not scored yet; finish the scoring, and export again"
        )
    yield "sourcedId", "" if context is None else context.get("sourcedId", "")
    yield "datestamp", max(timestamps, default="")
    yield "finished", str(finished)
    yield (
        "SCORE",
        "" if test is None else _get_outcome(test, "SCORE") or _get_outcome(test, "SCORE_TOTAL"),
    )
    # An item may be reported at each of its tries, and the last one counts.
    last = {item.get("identifier", ""): item for item in sorted(items, key=_get_timestamp)}
    for name in dict.fromkeys(item.get("identifier", "") for item in items):
        if name in _ATTEMPT_COLUMNS or not name or " " in name:
            raise UnreadableExportError(f"'{truncate(name)}' cannot be an item's identifier")
        item, score = last[name], _find_outcome_variable(last[name], "SCORE")
        maximum = _get_outcome(item, "MAXSCORE") or (
            "" if score is None else score.get("normalMaximum", "")
        )
        is_skipped = item.get("sessionStatus") == "pendingSubmission"
        is_unscored = is_skipped and not _get_outcome(item, "SCORE")
        cells = (
            "" if is_unscored else _get_response(item, "candidateResponse"),
            _get_outcome(item, "SCORE") or "-",
            _get_response(item, "correctResponse"),
            maximum,
        )
        variables = {element.get("identifier") for element in item.findall("responseVariable")}
        # A page of instructions has no score and takes no response.
        if score is not None or any(cells[::2]) or (is_skipped and variables - _BUILT_IN_VARIABLES):
            yield from zip((name + entry for entry in _ITEM_SUFFIXES), cells, strict=True)


def _get_timestamp(result: Element) -> str:
    """Return the `datestamp` of `result` as a sortable UTC string."""
    return _normalize_timestamp(timestamp) if (timestamp := result.get("datestamp")) else ""


@lru_cache(maxsize=1024)
def _normalize_timestamp(timestamp: str) -> str:
    time = datetime.fromisoformat(timestamp)
    return (time.replace(tzinfo=UTC) if not time.tzinfo else time.astimezone(UTC)).isoformat(
        timespec="microseconds"
    )


def _find_outcome_variable(result: Element, name: str) -> Element | None:
    for element in result.findall("outcomeVariable"):
        if element.get("identifier") == name:
            return element
    return None


def _get_outcome(result: Element, name: str) -> str:
    variable = _find_outcome_variable(result, name)
    return "" if variable is None else variable.findtext("value", "").strip()


def _get_response(item: Element, tag: str) -> str:
    parts = []
    for variable in item.findall("responseVariable"):
        if variable.get("identifier") not in _BUILT_IN_VARIABLES:
            values = [
                (element.text or "").strip()
                for response in variable.findall(tag)
                for element in response.findall("value")
            ]
            parts.append(
                ", ".join(sorted(values) if variable.get("cardinality") == "multiple" else values)
            )
    return "; ".join(parts) if any(parts) else ""


def _adapt(table: Table, rows: pl.DataFrame) -> Export:
    starts = range(len(_ATTEMPT_COLUMNS), len(table.columns), len(_ITEM_SUFFIXES))
    questions = [
        Question(table.columns[start], [*range(start, start + len(_ITEM_SUFFIXES))], _parse_answer)
        for start in starts
    ]
    return Export(rows, questions, id=0, total=3, finished=rows["2"] == "True", order=rows["1"])


def _parse_answer(text: str, score: str, key: str, maximum: str) -> Answer | None:
    if not score:
        return None
    earned = 0.0 if score == "-" and not text else parse_cell_number(score)
    return Answer(
        earned if text or earned else None,
        text,
        key or None,
        parse_cell_number(maximum) if maximum else None,
    )


QTI = Source("QTI results", lambda names: True, _adapt)
