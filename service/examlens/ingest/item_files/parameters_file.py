"""Reads a table of item parameters and attributes, and converts the parameters to examlens's form.

That form is P = c + (1 − c)·σ(a·(θ − b)) with D = 1, and `b_steps` for partial credit.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Annotated, Any, Literal

from pydantic import Field

from examlens.core.documents import Document, Name
from examlens.core.errors import FaultCollector
from examlens.core.limits import MAX_POOL_ITEMS, Limits
from examlens.exams.scheme import Points
from examlens.ingest.formats.files import open_table, unpack
from examlens.ingest.formats.table import Part, Table
from examlens.ingest.item_files.items_file import ITEM_COLUMNS, iter_filled_cells, parse_cell
from examlens.ingest.item_files.parameter_columns import (
    HEADER_NAMES,
    compact_name,
    find_parameter_columns,
)

type PoolModel = Literal["propensity", "omission", "2pl", "3pl"]

_MISSING_VALUES = {"na", "nan", "n/a", "#n/a", "null", ".", "-"}
_ATTRIBUTE_PREFIX = "attributes."
_RASCH_MODELS = {"1pl", "rasch", "pcm", "pc", "rsm"}
_RATED_MODELS = {
    **dict.fromkeys(["gpcm", "gpc", "pcm", "pc", "rsm"], "gpcm"),
    **dict.fromkeys(["grm", "gr", "graded"], "grm"),
}
_MODELS = {*_RASCH_MODELS, *_RATED_MODELS, "2pl", "3pl", "propensity", "omission"}
_STATUS_SYNONYMS = {"operational": "active", "fieldtest": "pretest", "pilot": "pretest"}


class ParameterOptions(Document):
    """How to read a file of item parameters."""

    scaling_constant: Annotated[float, Field(ge=1, le=2)] = 1
    """The D in σ(D·a·(θ − b)). Give 1.7 or 1.702 for slopes in the normal-ogive metric."""
    rated_model: Literal["gpcm", "grm"] | None = None
    """The model of the items with steps, where no `model` column names it. Step difficulties
    default to `gpcm`, and intercepts have no default."""
    points: Points = Points()
    """The points of the items that have none of their own."""
    sheet: Name | None = None
    """The worksheet of a workbook."""
    encoding: Name | None = None
    """The encoding of a text file."""


@dataclass(frozen=True)
class ParametersFile:
    model: PoolModel
    # By row number: the fields of a calibrated item, with `rated_model`, `status`, `exposure` and
    # `attributes`. The caller's document validates their ranges.
    rows: dict[int, dict[str, Any]]
    column_names: dict[str, str]  # by field

    def get_column_name(self, location: Sequence[str | int]) -> str | None:
        """The column behind the location of a validation error in one of `rows`."""
        prefix = "propensity_" * ("propensity" in location)
        names = (self.column_names.get(f"{prefix}{step}") for step in location)
        return next(filter(None, names), None)


class _CellError(Exception):
    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def read_parameters_file(
    file: IO[bytes], options: ParameterOptions, limits: Limits, *, requires_parameters: bool = True
) -> ParametersFile:
    part = Part(
        "items",
        FaultCollector(),
        known_columns=["item_id"],
        likely_columns=HEADER_NAMES,
        encoding=options.encoding,
        sheet=options.sheet,
    )
    with ExitStack() as stack:
        content = unpack(file, part, limits, stack)
        table = open_table(content, part, limits, gzipped=False)
        return read_parameters(table, options, requires_parameters=requires_parameters)


def read_parameters(
    table: Table, options: ParameterOptions, *, requires_parameters: bool = True
) -> ParametersFile:
    columns, faults = find_parameter_columns(table), table.part.faults
    indices = columns.fields | {_ATTRIBUTE_PREFIX + n: i for n, i in columns.attributes.items()}
    rows: dict[int, dict[str, Any]] = {}
    item_ids, models = set[str](), set[str]()
    for row, cells in iter_filled_cells(table, indices, MAX_POOL_ITEMS):
        try:
            if (item_id := cells.get("item_id", "")) in item_ids or not item_id:
                raise _CellError("item_id", "each row needs an item id of its own")
            item_ids.add(item_id)
            parser = _RowParser(cells, options, has_slopes="a" in columns.fields)
            rows[row] = parser.parse_item()
            models.add(parser.model)
        except _CellError as error:
            column = indices.get(error.field)
            faults.add(table.build_fault(str(error), row, column, cells.get(error.field)))
    faults.raise_if_any()
    if requires_parameters and not any(fields["proficiency"] for fields in rows.values()):
        message = "no item has parameters; the file needs the column `b`, `b_steps` or `d`"
        raise table.part.build_error(message, table.reading.header_row)
    if {"propensity", "omission"} <= models:
        raise table.part.build_error("the `model` column mixes `propensity` and `omission`")
    model: PoolModel = "2pl"
    if any(fields["propensity"] for fields in rows.values()):
        model = "omission" if "omission" in models else "propensity"
    elif any((fields["proficiency"] or {}).get("c") for fields in rows.values()):
        model = "3pl"
    names = {field: table.get_column_name(index) for field, index in columns.fields.items()}
    return ParametersFile(model, rows, names)


class _RowParser:
    def __init__(
        self, cells: dict[str, str], options: ParameterOptions, *, has_slopes: bool
    ) -> None:
        self._attributes = {
            name.removeprefix(_ATTRIBUTE_PREFIX): cell
            for name, cell in cells.items()
            if name.startswith(_ATTRIBUTE_PREFIX)
        }
        self._cells = {
            name: cell
            for name, cell in cells.items()
            if name == "item_id" or cell.lower() not in _MISSING_VALUES
        }
        self._scaling_constant = options.scaling_constant
        self.model = compact_name(self._cells.get("model", ""))
        if self.model and self.model not in _MODELS:
            raise _CellError("model", f"the model must be one of {', '.join(sorted(_MODELS))}")
        self._rated_model = _RATED_MODELS.get(self.model, options.rated_model)
        self._needs_slope = has_slopes and self.model not in _RASCH_MODELS

    def parse_item(self) -> dict[str, Any]:
        cells, proficiency = self._cells, self._parse_proficiency()
        fields: dict[str, Any] = {n: parse_cell(n, cells[n]) for n in ITEM_COLUMNS if n in cells}
        if "key" in fields and "max_score" in fields:  # elsewhere, the points of any item
            fields.setdefault("points_correct", fields.pop("max_score"))
        if proficiency and "b_steps" in proficiency and "key" not in fields:
            fields.setdefault("max_score", len(proficiency["b_steps"]))
        if "status" in cells:
            status = compact_name(cells["status"])
            fields["status"] = _STATUS_SYNONYMS.get(status, status)
        propensity = self._parse_numbers("propensity_a", "propensity_b")
        return (
            fields
            | self._parse_numbers("exposure", "blank_rate")
            | {
                "proficiency": proficiency,
                "propensity": {name[-1]: value for name, value in propensity.items()} or None,
                "rated_model": self._rated_model or "gpcm",
                "attributes": self._attributes,
            }
        )

    def _parse_number(self, field: str, text: str | None = None) -> float:
        try:
            number = float((text or self._cells[field]).replace("−", "-").replace(",", "."))
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise _CellError(field, f"`{field.partition('.')[0]}` must be a number")
        return number

    def _parse_numbers(self, *fields: str) -> dict[str, float]:
        return {field: self._parse_number(field) for field in fields if field in self._cells}

    def _parse_series(self, series: str) -> list[float]:
        """The values of the columns numbered from 1, or else of one cell, split at `|`."""
        prefix = f"{series}."
        numbers = sorted(int(n.removeprefix(prefix)) for n in self._cells if n.startswith(prefix))
        numbers = [number for number in numbers if number or self._parse_number(f"{prefix}0")]
        if numbers != list(range(1, len(numbers) + 1)):
            raise _CellError(
                f"{prefix}{numbers[-1]}", "the steps must be numbered from 1, with no gap"
            )
        if series in self._cells and not numbers:
            return [
                self._parse_number(series, text or "?") for text in self._cells[series].split("|")
            ]
        return [self._parse_number(f"{prefix}{number}") for number in numbers]

    def _parse_proficiency(self) -> dict[str, Any] | None:
        node: dict[str, Any] = self._parse_numbers("a", "c", "a_se", "b_se", "c_se")
        if not (steps := self._parse_difficulties(node.get("a", 1.0))):
            if "a" in node and self._needs_slope:
                raise _CellError(
                    "b", "the item has a slope `a`, but no difficulty `b` or `b_steps`"
                )
            return None
        if "a" not in node and self._needs_slope:
            raise _CellError("a", "the item has a difficulty, but no slope `a`")
        if self._parse_numbers("a2").get("a2"):
            raise _CellError("a2", "multidimensional items are not supported; `a2` must be 0")
        node["a"] = node.get("a", 1.0) * self._scaling_constant
        if "a_se" in node:
            node["a_se"] *= self._scaling_constant
        # A count has no fraction, so a separator in it groups the thousands.
        count = self._cells.get("examinee_count", "").removesuffix(".0")
        if len(groups := count.replace(".", ",").replace(" ", ",").split(",")) > 1:
            count = "".join(groups) if all(len(group) == 3 for group in groups[1:]) else count
        if count not in ("", "0"):
            node["examinee_count"] = count
        node["b"] = sum(steps) / len(steps)
        if len(steps) > 1:
            if self._rated_model == "grm" and any(
                (high - low) * node["a"] <= 0 for low, high in pairwise(steps)
            ):
                raise _CellError("b_steps", "the steps of a `grm` item must rise")
            node |= {"b_steps": steps, "step_credits": self._parse_series("step_credits") or None}
        return node

    def _parse_difficulties(self, slope: float) -> list[float]:
        """One difficulty for each step, from whichever parameterization the row uses."""
        numbers, steps = self._parse_numbers("b", "d", "u"), self._parse_series("b_steps")
        has_difficulty = bool(steps) or "b" in numbers
        # Beside a difficulty, `d` is the upper asymptote of the 4PL.
        for field in ("u", "d") if has_difficulty else ("u",):
            is_intercept = field == "d" and math.isclose(
                numbers.get("d", 0), -slope * numbers.get("b", math.nan), abs_tol=0.02
            )
            if numbers.get(field, 1) != 1 and not is_intercept:
                raise _CellError(field, "an upper asymptote other than 1 is not supported")
        intercepts, offsets = self._parse_series("intercepts"), self._parse_series("offsets")
        if steps:
            return steps
        if "b" in numbers:
            if intercepts:
                message = (
                    "programs differ in the sign of `d1` beside `b`; give `b1`, `b2` and so on"
                )
                raise _CellError("intercepts.1", message)
            return [numbers["b"] + offset for offset in offsets or [0]]
        if "d" in numbers and not intercepts:
            intercepts = [numbers["d"]]
        if intercepts and not slope:
            raise _CellError("a", "an intercept needs a slope other than 0")
        if len(intercepts) > 1:
            # mirt writes d0 = 0 only for the GPCM, whose intercepts it accumulates over the steps.
            if "intercepts.0" in self._cells:
                self._rated_model = "gpcm"
                intercepts = [high - low for low, high in pairwise([0, *intercepts])]
            elif self._rated_model != "grm":
                message = (
                    "intercepts need `d0` for `gpcm`, or `model` or `rated_model` set to `grm`"
                )
                raise _CellError("intercepts.1", message)
        return [-intercept / slope for intercept in intercepts]
