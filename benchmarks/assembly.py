"""Test assembly beside HiGHS, which gets twice the time, on simulated pools.

python -m benchmarks.assembly [--size small|full] [--seconds S] [--seed N]
"""

import argparse
import multiprocessing
import time
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.harness import print_table
from examlens.psychometrics.assembly.budget import Budget
from examlens.psychometrics.assembly.problem import Blueprint, Constraint, ItemSets, Objective
from examlens.psychometrics.assembly.relaxation import build_minimax_program
from examlens.psychometrics.assembly.solver import assemble_forms


@dataclass(frozen=True)
class Case:
    pool_size: int
    form_count: int
    item_count: int
    target_ratio: float  # to the information of a random form; above about 2 it is out of reach
    has_passages: bool = False


SMALL_CASES = [
    Case(300, 2, 30, 1.2),
    Case(300, 3, 30, 2.2),
    Case(1000, 4, 30, 1.1, has_passages=True),
    Case(2000, 10, 40, 1.3),
    Case(5000, 8, 40, 3.5),
    Case(20_000, 20, 50, 1.3),
]
CASES = {
    "small": SMALL_CASES,
    "full": [
        *SMALL_CASES,
        Case(300, 2, 20, 3.0),
        Case(300, 9, 30, 1.0),
        Case(600, 20, 20, 1.1),
        Case(1000, 5, 40, 2.5),
        Case(1000, 4, 30, 2.5, has_passages=True),
        Case(10_000, 12, 40, 1.2, has_passages=True),
        Case(20_000, 2, 100, 1.5),
        Case(20_000, 20, 50, 4.0),
    ],
}
HIGHS_GRACE_SECONDS = 6  # also covers starting the process and building the program
PASSAGE_SIZE, MEAN_PASSAGE_ITEMS = 10, 5


def simulate_problem(case, rng):
    """3PL items with three attributes, count constraints on each value, and enemy pairs."""
    size, length = case.pool_size, case.item_count
    a, b, c = rng.lognormal(0, 0.35, size), rng.normal(0, 1.1, size), rng.beta(5, 20, size)
    logistic = 1 / (1 + np.exp(-a[:, None] * (np.linspace(-1.5, 1.5, 4) - b[:, None])))
    correct = c[:, None] + (1 - c[:, None]) * logistic
    information = (a[:, None] * logistic) ** 2 * (1 - correct) / correct
    constraints = []
    for value_count, slack in ((5, 0), (4, 1), (3, 2)):
        values = rng.permutation(size) % value_count
        for value, count in enumerate(np.bincount(np.arange(length) % value_count)):
            members = np.flatnonzero(values == value)
            constraints.append(
                Constraint(f"{value_count}.{value}", members, count - slack, count + slack)
            )
    constraints += [
        Constraint(f"enemies.{index}", rng.choice(size, 2, replace=False), upper=1)
        for index in range(size // 20)
    ]
    sets = None
    if case.has_passages:
        set_count = length // MEAN_PASSAGE_ITEMS
        sets = ItemSets(
            tuple(np.arange(size).reshape(-1, PASSAGE_SIZE)), 4, 6, set_count, set_count
        )
    targets = case.target_ratio * length * information.mean(axis=0)
    blueprint = Blueprint(size, case.form_count, length, 0, tuple(constraints), sets)
    return blueprint, Objective(information, targets)


def solve_with_highs(blueprint, objective, time_limit):
    """The deviation and proven bound of the standard minimax program."""
    items, multiplicities = np.arange(blueprint.pool_size), [1] * blueprint.form_count
    program = build_minimax_program(blueprint, objective, items, multiplicities)
    result = milp(
        program.costs,
        integrality=program.integrality,
        bounds=Bounds(0, program.upper),
        constraints=LinearConstraint(*program.build_rows()),
        options={"time_limit": time_limit},
    )
    return np.inf if result.x is None else result.fun, max(result.mip_dual_bound or 0, 0)


def run_highs_with_timeout(blueprint, objective, time_limit):
    """HiGHS can overrun `time_limit` by minutes on a large pool. That counts as no forms."""
    with multiprocessing.Pool(1) as pool:
        result = pool.apply_async(solve_with_highs, (blueprint, objective, time_limit))
        try:
            return result.get(time_limit + HIGHS_GRACE_SECONDS)
        except multiprocessing.TimeoutError:
            return np.inf, 0.0


def main(size="full", seconds=10.0, seed=2027):
    columns = ("Items", "Forms", "Passages", "CPU time", "Deviation", "HiGHS", "Bound", "Result")
    add_row = print_table(f"Assembly in {seconds:g} s, and HiGHS in {2 * seconds:g} s", *columns)
    for case_index, case in enumerate(CASES[size]):
        blueprint, objective = simulate_problem(case, np.random.default_rng([seed, case_index]))
        start_time = time.process_time()
        solution = assemble_forms(blueprint, objective, Budget(seconds), seed=0)
        cpu_seconds, deviation = time.process_time() - start_time, np.inf
        if solution.forms is not None:
            deviation = np.abs(
                objective.values[solution.forms].sum(axis=1) - objective.targets
            ).max()
        highs_deviation, highs_bound = run_highs_with_timeout(blueprint, objective, 2 * seconds)
        if solution.forms is None:
            verdict = "MISSED: no forms"
        elif highs_deviation == np.inf:
            verdict = "HiGHS found no forms"
        elif deviation <= highs_deviation / 10:
            verdict = f"{highs_deviation / max(deviation, 1e-9):,.0f}× closer"
        elif highs_bound <= 0:
            verdict = f"MISSED: {highs_deviation / deviation:.1f}× closer"
        else:
            gap = deviation / highs_bound - 1
            verdict = f"{'MISSED: ' * bool(gap > 0.01)}{gap:.2%} above the bound"
        add_row(
            f"{case.pool_size:,}",
            f"{case.form_count} × {case.item_count}",
            "yes" if case.has_passages else "no",
            f"{cpu_seconds:.1f} s",
            *(f"{value:.4g}" for value in (deviation, highs_deviation, highs_bound)),
            verdict,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=CASES, default="full")
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--seed", type=int, default=2027)
    main(**vars(parser.parse_args()))
