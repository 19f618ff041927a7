"""Item pools for the assembly tests."""

import numpy as np

from examlens.analysis.assembly.assembler import run_assembly
from examlens.schemas.assembly import AssemblyRequest, ItemPool

# The tests bound the search by iterations. This keeps the clock from ending it on a slow machine.
NO_TIME_LIMIT = {"time_limit_seconds": 600}
TARGETS = [{"proficiency": -1, "information": 1.5}, {"proficiency": 1, "information": 1.5}]


def build_pool(size, seed=0, model="2pl", customize=lambda index: {}, **fields):
    """Items i0, i1, …, whose attribute `area` alternates between x and y."""
    rng = np.random.default_rng(seed)
    items = [
        {
            "item_id": f"i{index}",
            "proficiency": {"a": rng.uniform(0.6, 1.8), "b": rng.normal()},
            "attributes": {"area": "xy"[index % 2]},
        }
        | customize(index)
        for index in range(size)
    ]
    return ItemPool(model=model, items=items, **fields)


def build_request(**fields):
    objective = {} if {"match_item_ids", "maximize_at"} & fields.keys() else {"targets": TARGETS}
    return AssemblyRequest(**NO_TIME_LIMIT | {"max_iterations": 3} | objective | fields)


def assemble_pool(pool, standards=None, **fields):
    return run_assembly(pool, build_request(**fields), standards)
