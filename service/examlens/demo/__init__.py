"""The demo exam: simulated answers to the 100 true/false items of the propensity paper.

`items.csv` holds the parameters printed in Tables 3–6 of "Item Response Theory Modeling of High
School Students' Behavior in a High-Stakes Exam" (University of Brasília, PAS 2008). The keys and
the examinees are simulated.
"""

import csv
import io
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
import polars as pl

from examlens.exams.scheme import Points
from examlens.exams.uploads.options import Options
from examlens.psychometrics.models.definitions import BLANK, CORRECT, MODELS
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.simulation import draw_responses, draw_traits

EXAMINEE_COUNT = 10_822
# The paper reports no correlations. These reproduce its observed proportions.
CORRELATIONS = {"I": 0.3, "II": 0.8, "III": 0.8, "IV": 0.6}
OPTIONS = Options(name="PAS 2008 (simulated)", points=Points(correct=1, wrong=-1, blank=0))


@dataclass(frozen=True)
class DemoFiles:
    responses: bytes
    items: bytes


def load_true_parameters() -> dict[str, tuple[list[str], Parameters]]:
    """Return each section's item ids and parameters."""
    rows = list(csv.DictReader(io.StringIO(files(__name__).joinpath("items.csv").read_text())))
    sections = {}
    for name, correlation in CORRELATIONS.items():
        section_rows = [row for row in rows if row["section"] == name]
        a, b = (
            np.array([[float(row[f"{p}{t}"]) for row in section_rows] for t in "12"]) for p in "ab"
        )
        nodes = np.stack([a, -a * b, np.zeros_like(a)], axis=2)
        parameters = Parameters.from_dichotomous(MODELS["propensity"], nodes, correlation)
        sections[name] = [row["item_id"] for row in section_rows], parameters
    return sections


def simulate_demo(examinee_count: int = EXAMINEE_COUNT, seed: int = 2008) -> DemoFiles:
    """Simulate the exam as two CSV files, with marks T and F, and an empty cell for a blank."""
    rng = np.random.default_rng(seed)
    ids = (
        pl.int_range(1, examinee_count + 1, eager=True)
        .cast(pl.String)
        .str.zfill(len(str(examinee_count)))
    )
    columns, items = {"examinee_id": ids}, []
    symbols = pl.Series(["T", "F", None], dtype=pl.Enum(["T", "F"]))
    for name, (item_ids, parameters) in load_true_parameters().items():
        outcomes = draw_responses(
            parameters, draw_traits(parameters.population, examinee_count, rng), rng
        )
        for item_id, row in zip(item_ids, outcomes, strict=True):
            key = int(rng.integers(2))
            columns[item_id] = symbols[np.where(row == BLANK, 2, (row != CORRECT) ^ key)]
            items.append({"item_id": item_id, "key": symbols[key], "section": name})
    responses, keys = io.BytesIO(), io.BytesIO()
    pl.DataFrame(columns).write_csv(responses)
    pl.DataFrame(items).write_csv(keys)
    return DemoFiles(responses.getvalue(), keys.getvalue())
