"""A fault's `options`: the alternative upload options that resolve it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from pydantic import ValidationError

from examlens.core.errors import Fault, InputError, OptionsPatch
from examlens.exams.uploads.options import Options

# Lists to which a suggestion adds values. It replaces any other list, such as `sheet`.
_CUMULATIVE_LISTS = {"attribute_columns", "ignore_columns", "skip_rows", "keep_rows", "codes"}
UNANSWERED = ("blank", "not_presented")
_OUTCOMES = (*UNANSWERED, "wrong", "correct")
_MAX_ALTERNATIVES = 20


@contextmanager
def complete_suggestions(options: Options) -> Iterator[None]:
    """Merge the upload's `options` into the suggestions of each fault that the block raises.

    A reader suggests only the values to add. A client gets whole values, so a shallow merge is
    enough. A suggestion that is invalid, or that changes nothing, is removed.
    """
    try:
        yield
    except InputError as error:
        current = options.model_dump(mode="json", exclude_unset=True)
        error.faults = [_complete_fault(fault, current) for fault in error.faults]
        raise


def _complete_fault(fault: Fault, current: OptionsPatch) -> Fault:
    patches = [
        {
            name: _merge_value(current.get(name), value, name in _CUMULATIVE_LISTS)
            for name, value in patch.items()
        }
        for patch in fault.options
    ]
    patches = [patch for patch in patches if _is_valid_change(current, patch)]
    option = fault.option or next((name for patch in patches for name in patch), None)
    return fault.model_copy(update={"option": option, "options": patches})


def _merge_value(current: Any, suggested: Any, is_cumulative: bool) -> Any:
    match current, suggested:
        case dict(), dict():
            return current | {
                name: _merge_value(current.get(name), value, is_cumulative)
                for name, value in suggested.items()
            }
        case list(), list() if is_cumulative:
            return list(dict.fromkeys([*current, *suggested]))
    return suggested


def _is_valid_change(current: OptionsPatch, patch: OptionsPatch) -> bool:
    try:
        Options.model_validate(current | patch)
    except ValidationError:
        return False
    return current | patch != current


def suggest_values(option: str, values: Iterable[object]) -> list[OptionsPatch]:
    """Return one patch for each of the first `_MAX_ALTERNATIVES` `values` of `option`."""
    return [{option: value} for value in islice(values, _MAX_ALTERNATIVES)]


def suggest_codes(mark: str, outcomes: Iterable[str] = _OUTCOMES) -> list[OptionsPatch]:
    """Return one patch for each outcome that `mark` may denote."""
    return [{"codes": {outcome: [mark]}} for outcome in outcomes]
