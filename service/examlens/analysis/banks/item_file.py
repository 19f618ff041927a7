"""Reads a file of item parameters and attributes as edits to a bank."""

from collections.abc import Sequence
from functools import partial
from typing import IO, Any

from examlens.analysis.banks.editing import ItemEdit
from examlens.core.documents import Name
from examlens.core.errors import Fault
from examlens.core.limits import Limits
from examlens.ingest.item_files.parameters_file import ParameterOptions, read_parameters_file
from examlens.schemas.banks.bank import Bank
from examlens.schemas.banks.edits import ImportSettings

# Columns of a bank's export that the bank maintains itself.
DERIVED_COLUMNS = ("item_version", "sitting_count", "pending_confirmations")


class ImportOptions(ImportSettings, ParameterOptions):
    """How to read a file of items for a bank."""

    section: Name | None = None
    """The section of the items, if the file has no `section` column."""


def read_item_edits(
    file: IO[bytes], bank: Bank, options: ImportOptions, limits: Limits
) -> list[ItemEdit]:
    """An empty cell changes nothing."""
    rated_models = {section.rated_model for section in bank.sections.values()}
    if not options.rated_model and rated_models == {"grm"}:
        options = options.model_copy(update={"rated_model": "grm"})
    parameters = read_parameters_file(file, options, limits, requires_parameters=False)

    def build_fault(row: int, location: Sequence[str | int], message: str) -> Fault:
        column = parameters.get_column_name(location)
        return Fault(message=message, file="items", row=row, column=column)

    return [
        ItemEdit(_convert_row(fields, bank, options), partial(build_fault, row))
        for row, fields in parameters.rows.items()
    ]


def _convert_row(row: dict[str, Any], bank: Bank, options: ImportOptions) -> dict[str, Any]:
    fields = {name: value for name, value in row.items() if value is not None}
    fields["attributes"] = attributes = {
        name: value for name, value in row["attributes"].items() if name not in DERIVED_COLUMNS
    }
    fields["section"] = options.section
    # In a bank with one section, another program's `section` is a content attribute.
    section_column = next((name for name in attributes if name.lower() == "section"), None)
    if section_column and (len(bank.sections) > 1 or attributes[section_column] in bank.sections):
        fields["section"] = attributes.pop(section_column)
    if "points" in options.model_fields_set and "max_score" not in fields:
        fields = {f"points_{outcome}": value for outcome, value in options.points} | fields
    return fields
