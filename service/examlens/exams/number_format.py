"""Thousands separators in the answers and keys of numeric items."""

import re
from dataclasses import dataclass

from examlens.core.errors import Fault, FaultCollector, OptionsPatch
from examlens.core.json_parsing import validate_document
from examlens.exams.constructed_responses import normalize_number, normalize_text
from examlens.exams.scheme import Item

_GROUPED_NUMBER = re.compile(
    r"[+−-]?[1-9][0-9]{0,2}(?P<separator>[,. '’])(?P<groups>([0-9]{2,3}(?P=separator))*)[0-9]{3}"
    r"(?P<fraction>(?!(?P=separator))[.,][0-9]+)?"
)
DECIMAL_SEPARATOR_OPTIONS: list[OptionsPatch] = [{"decimal_separator": symbol} for symbol in ".,"]


@dataclass(frozen=True)
class NumberFormat:
    decimal_separator: str | None = None
    # Whether the source stores numbers as such, as JSON and workbooks do. Those are read with a
    # decimal point and no trailing zero, whatever the author's locale.
    has_typed_numbers: bool = True

    def list_readings(self, spelling: str) -> list[str]:
        """`spelling` without thousands separators. If its one separator may be either kind, as in
        `1,000`, the result is the decimal reading followed by the integer reading."""
        if not (match := _GROUPED_NUMBER.fullmatch(normalize_text(spelling))):
            return [spelling]
        separator = match["separator"]
        ungrouped = match[0].replace(separator, "")
        if match["groups"] or match["fraction"] or separator not in ".,":
            return [ungrouped]
        is_typed = self.has_typed_numbers and separator == "." and not ungrouped.endswith("0")
        if is_typed or separator == self.decimal_separator:
            return [spelling]
        return [ungrouped] if self.decimal_separator else [spelling, ungrouped]


def describe_ambiguity(readings: list[str], *, is_upload: bool = True) -> str:
    """The fault message for the two results of `NumberFormat.list_readings`."""
    spelling, integer = (reading.strip() for reading in readings)
    decimal = normalize_number(spelling)
    # With three decimal places, it would be ambiguous again.
    unambiguous = decimal + "0" * (len(decimal.partition(".")[2]) == 3)
    fix = f"write {integer} or {unambiguous}"
    if is_upload:
        fix = f"set `decimal_separator` to '.' or ',', or {fix}"
    return f"'{spelling}' may be {integer} or {decimal}; {fix}"


def resolve_numeric_key(
    item: Item,
    number_format: NumberFormat,
    location: Fault,
    faults: FaultCollector,
    *,
    is_upload: bool = True,
) -> Item:
    """Return `item` with its key parsed in `number_format`. Add a fault if it is ambiguous."""
    if item.type != "numeric" or not item.key:
        return item
    alternatives = []
    for alternative in item.key.split("|"):
        number, equals, credit = alternative.partition("=")
        readings = number_format.list_readings(number)
        if "," in number and len(readings) > 1:
            update = {
                "message": describe_ambiguity(readings, is_upload=is_upload),
                "options": DECIMAL_SEPARATOR_OPTIONS if is_upload else [],
            }
            faults.add(location.model_copy(update=update))
        elif "." in number and readings[0] != number:
            # The key may come from another program than the answers, with another locale.
            message = (
                f"the key {number} has a point although `decimal_separator` is ','; write "
                f"{readings[0]} or {number.replace('.', ',')}"
            )
            faults.add(location.model_copy(update={"message": message}))
        alternatives.append(readings[0] + equals + credit)
    return validate_document(
        Item, item.model_dump() | {"key": "|".join(alternatives)}, location.file
    )
