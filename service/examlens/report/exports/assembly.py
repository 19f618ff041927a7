"""An assembly's result as files."""

from collections.abc import Collection, Iterable
from pathlib import Path

import polars as pl
from pydantic_core import to_json

from examlens.exams.scheme import KeyedItem
from examlens.report.exports.tables import render_spreadsheet_csv
from examlens.report.output_directory import write_files
from examlens.schemas.assembly import MAX_FORMS, AssembledForm, AssemblyResult

_RESULT_FILE, _FORMS_FILE, _ITEMS_FILE = "assembly.json", "forms.csv", "form-{}.csv"


def build_forms_frame(forms: Iterable[AssembledForm]) -> pl.DataFrame:
    rows = [(form.form, item_id) for form in forms for item_id in form.item_ids]
    return pl.DataFrame(rows, schema={"form": pl.Int64, "item_id": pl.String}, orient="row")


def render_forms_file(forms: Iterable[AssembledForm]) -> bytes:
    return render_spreadsheet_csv(build_forms_frame(forms), header=True)


def render_items_file(form: AssembledForm) -> bytes:
    """The form as the `items` part of an upload. It has only the columns that some item uses."""
    columns = {
        name: [getattr(item, name) for item in form.items]
        for name, field in KeyedItem.model_fields.items()
        if any(getattr(item, name) != field.default for item in form.items)
    }
    if "topics" in columns:
        columns["topics"] = ["|".join(topics) or None for topics in columns["topics"]]
    return render_spreadsheet_csv(pl.DataFrame(columns, strict=False), header=True)


def write_assembly(
    result: AssemblyResult, output_directory: Path, inputs: Collection[Path]
) -> None:
    """Replace an earlier assembly's files, all or nothing. No file in `inputs` is touched."""
    files: dict[str, Iterable[bytes]] = {_RESULT_FILE: [to_json(result, indent=1)]}
    if result.forms:
        files[_FORMS_FILE] = [render_forms_file(result.forms)]
    files |= {_ITEMS_FILE.format(form.form): [render_items_file(form)] for form in result.forms}
    optional_names = [_FORMS_FILE, *map(_ITEMS_FILE.format, range(1, MAX_FORMS + 1))]
    write_files(output_directory, files, inputs, _RESULT_FILE, optional_names)
