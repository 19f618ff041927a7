"""An item pool from a file of parameters and attributes."""

from typing import IO

from pydantic import ValidationError

from examlens.core.errors import Fault, FaultCollector
from examlens.core.limits import Limits
from examlens.ingest.item_files.parameters_file import ParameterOptions, read_parameters_file
from examlens.schemas.assembly import ItemPool, PoolItem


def read_pool(file: IO[bytes], options: ParameterOptions, limits: Limits) -> ItemPool:
    parameters = read_parameters_file(file, options, limits)
    items, faults = [], FaultCollector()
    for row, fields in parameters.rows.items():
        try:
            items.append(PoolItem.model_validate(fields))
        except ValidationError as error:
            for detail in error.errors(include_input=False):
                column = parameters.get_column_name(detail["loc"])
                message = detail["msg"].removeprefix("Value error, ")
                faults.add(Fault(message=message, file="items", row=row, column=column))
    faults.raise_if_any()
    return ItemPool(model=parameters.model, items=items, points=options.points)
