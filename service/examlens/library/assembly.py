"""`examlens.assemble`."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from examlens.analysis.assembly.assembler import run_assembly
from examlens.analysis.assembly.pool_file import read_pool
from examlens.core.documents import Document
from examlens.core.json_parsing import parse_json, validate_document
from examlens.core.limits import Limits
from examlens.core.progress import Progress
from examlens.ingest.item_files.parameters_file import ParameterOptions
from examlens.library.inputs import TableInput, get_input_path, open_input
from examlens.report.exports.assembly import build_forms_frame, write_assembly
from examlens.schemas.assembly import AssemblyRequest, AssemblyResult, Standards


class _Arguments(Document):
    standards: Standards
    options: ParameterOptions


@dataclass(frozen=True)
class Assembly:
    summary: AssemblyResult
    input_paths: tuple[Path, ...] = ()

    @property
    def forms(self) -> pl.DataFrame:
        """The columns `form` and `item_id`. It has no rows unless the outcome is `assembled`."""
        return build_forms_frame(self.summary.forms)

    def write(self, output_directory: str | PathLike[str]) -> None:
        """Write the files of `examlens assemble`, in place of an earlier assembly's."""
        write_assembly(self.summary, Path(output_directory), self.input_paths)


def assemble(
    items: TableInput,
    request: Mapping[str, Any] | AssemblyRequest | str | PathLike[str],
    *,
    standards: Mapping[str, float] | None = None,
    options: Mapping[str, Any] | None = None,
    progress: Progress = lambda stage, fraction: None,
) -> Assembly:
    """Assemble parallel forms from a table of item parameters and attributes.

    `items` is a path, or a Polars or pandas data frame. `request` is the request's fields, or the
    path of a JSON file with them. `standards` are cuts on the proficiency scale, by name. `options`
    say how to read `items`. `progress` receives a stage and a fraction, and cancels by raising.

    Invalid input raises `InputError`. An infeasible request does not: see `summary.outcome`.
    """
    input_paths = [get_input_path(items)]
    if isinstance(request, str | PathLike):
        input_paths.append(Path(request))
        request = parse_json(Path(request).read_bytes(), "request")
    document = validate_document(AssemblyRequest, request, "request")
    arguments = validate_document(
        _Arguments, {"standards": standards or {}, "options": options or {}}
    )
    with open_input(items, "items") as file:
        pool = read_pool(file, arguments.options, Limits())
    result = run_assembly(pool, document, arguments.standards, progress)
    return Assembly(result, tuple(path.absolute() for path in input_paths if path))
