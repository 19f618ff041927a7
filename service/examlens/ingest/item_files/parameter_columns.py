"""The column names of a file of item parameters, as examlens and other programs write them."""

import re
from dataclasses import dataclass

from examlens.core.limits import MAX_ATTRIBUTES
from examlens.ingest.formats.table import Table, normalize_name
from examlens.ingest.item_files.columns import SYNONYMS
from examlens.ingest.item_files.items_file import ITEM_COLUMNS

# Each field's other names, by precedence. The first that the file has is used, and a column with a
# later one is an attribute. So `difficulty` may hold "easy" and "hard" in a file that has `b`.
_SYNONYMS: dict[str, tuple[str, ...]] = {
    **{name: SYNONYMS.get(name, ()) for name in ITEM_COLUMNS if name != "section"},
    "item_id": (*SYNONYMS["item_id"], "item_name", "name", "label"),
    "points_correct": ("points", "max_points"),
    "topics": ("topic",),
    "a": ("proficiency_a", "a_param", "a1", "slope", "dscrmn", "discrimination"),
    "b": ("proficiency_b", "b_param", "location", "dffclt", "xsi", "measure", "difficulty"),
    "c": ("proficiency_c", "c_param", "g", "gussng", "guessing", "lower_asymptote"),
    "d": ("intercept",),
    "u": ("upper_asymptote",),
    "a2": (),
    "b_steps": ("steps", "thresholds"),
    "a_se": ("proficiency_a_se", "se_a"),
    "b_se": ("proficiency_b_se", "se_b", "se_xsi", "model_se", "se"),
    "c_se": ("proficiency_c_se", "se_c"),
    "examinee_count": ("sample_size", "n"),
    "propensity_a": (),
    "propensity_b": (),
    "blank_rate": (),
    "model": ("irt_model",),
    "status": (),
    "exposure": ("exposure_count", "times_used"),
}
# Columns that are numbered by step, such as `b1` and `b2`.
_SERIES = {
    "b_steps": re.compile(r"(?:proficiency)?(?:b|bstep|step|threshold)([0-9]{1,2})"),
    "intercepts": re.compile(r"d([0-9]{1,2})"),
    "offsets": re.compile(r"tau(?:cat)?([0-9]{1,2})"),
    "step_credits": re.compile(r"(?:proficiency)?step([0-9]{1,2})credit"),
}
_ITEM_TYPES = {"choice", "rated", "numeric", "text"}
HEADER_NAMES = [name for field, synonyms in _SYNONYMS.items() for name in (field, *synonyms)]


@dataclass(frozen=True)
class ParameterColumns:
    """Column indices. A column of a series is the field `series.number`, such as `b_steps.1`."""

    fields: dict[str, int]
    attributes: dict[str, int]


def compact_name(name: str) -> str:
    """`Item ID`, `ItemID` and `item.id` all become `itemid`."""
    return re.sub(r"[_.]", "", normalize_name(name))


def find_parameter_columns(table: Table) -> ParameterColumns:
    header_row, faults = table.reading.header_row, table.part.faults
    indices: dict[str, int] = {}
    for index, name in enumerate(map(compact_name, table.columns)):
        if name and indices.setdefault(name, index) != index:
            faults.add(table.build_fault("two columns have this name", header_row, index))
    fields = {}
    for field, synonyms in _SYNONYMS.items():
        names = map(compact_name, (field, *synonyms))
        if (column_index := next((indices[n] for n in names if n in indices), None)) is not None:
            fields[field] = column_index
    for series, pattern in _SERIES.items():
        matches = ((pattern.fullmatch(name), index) for name, index in indices.items())
        fields |= {f"{series}.{int(match[1])}": index for match, index in matches if match}
    if "item_id" not in fields and not table.columns[0]:  # R's row names, or a pandas index
        fields["item_id"] = 0
    if "type" in fields:
        types = table.sample(fields["type"]).drop_nulls().str.to_lowercase()
        if not set(types) <= _ITEM_TYPES:  # another program's formats, such as MC
            del fields["type"]
    if "item_id" not in fields:
        faults.add(table.build_fault("there is no column called item_id", header_row))
    attributes = {table.columns[i]: i for i in indices.values() if i not in fields.values()}
    if len(attributes) > MAX_ATTRIBUTES:
        message = (
            f"there are {len(attributes)} attribute columns, over the limit of {MAX_ATTRIBUTES}"
        )
        faults.add(table.build_fault(message, header_row))
    faults.raise_if_any()
    return ParameterColumns(fields, attributes)
