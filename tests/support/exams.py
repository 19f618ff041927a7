"""Real and simulated exams for the tests."""

import io
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from examlens.analysis.calibration.documents import build_parameters
from examlens.analysis.pipeline.in_process import analyze_exam
from examlens.core.limits import Limits
from examlens.exams.uploads.options import Options
from examlens.ingest.upload import read_files
from examlens.psychometrics.models.definitions import BLANK, CORRECT, MODELS, WRONG, Model
from examlens.psychometrics.models.parameters import Parameters
from examlens.schemas.job_settings import AnalysisSettings

ROOT = Path(__file__).parents[2]
# For files of outcomes as the engine codes them.
CODES = {"not_presented": ["0"], "blank": ["1"], "wrong": ["2"], "correct": ["3"]}
MATH_CODES = {"blank": ["0"], "wrong": ["1"], "correct": ["2"]}


def get_shared_path(path):
    file = ROOT.parent / "shared" / path
    if not file.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{path} is not beside this checkout"
        )
    return file


def get_data_path(path):
    return get_shared_path(f"data/{path}")


def get_enem_files():
    return [get_data_path(f"enem2019_ch/{name}.csv") for name in ("responses", "items", "booklets")]


def get_keyed_files(exam):
    return get_data_path(f"{exam}/responses.csv"), get_data_path(f"{exam}/items.csv")


@dataclass
class TrueParameters:
    """Dichotomous items' parameters as a mutable array."""

    model: Model
    nodes: np.ndarray  # (traits, items, 3): a, d and c
    correlation: float

    @classmethod
    def from_parameters(cls, parameters):
        """A node that is left out has zeros."""
        nodes = np.zeros((*parameters.active_mask.shape, 3))
        for (trait, item), (_, values) in parameters.to_nodes().items():
            nodes[trait, item, : len(values)] = values
        return cls(parameters.model, nodes, parameters.population.correlation)

    @property
    def parameters(self):
        return Parameters.from_dichotomous(self.model, self.nodes, self.correlation)


def get_fitted_parameters(analysis, items):
    return TrueParameters.from_parameters(
        build_parameters(analysis.result.calibration.sections["all"], [f"q{n}" for n in items])
    )


def draw_parameters(model, items, rng, correlation=0.5):
    model = MODELS[model]
    shape = len(model.nodes), items
    a = np.full(shape, 1.2) if model.common_slope else rng.uniform(0.6, 1.9, shape)
    b, c = rng.normal(0, 0.9, shape), rng.beta(5, 17, shape) * model.has_lower_asymptote
    nodes = np.stack([a, -a * b, c], axis=2)
    return TrueParameters(model, nodes, correlation * (len(model.nodes) - 1))


def simulate(parameters, examinees, rng, shift=0.0):
    """Draw outcomes and true traits, independently of the engine's simulator."""
    rho, traits = parameters.correlation, len(parameters.nodes)
    theta = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], examinees).T[-traits:] + shift
    events = np.empty((*parameters.nodes.shape[:2], examinees), dtype=bool)
    for trait, item in np.ndindex(parameters.nodes.shape[:2]):
        a, d, c = parameters.nodes[trait, item]
        events[trait, item] = rng.random(examinees) < c + (1 - c) * expit(a * theta[trait] + d)
    outcomes = np.where(events[-1], np.uint8(CORRECT), np.uint8(WRONG))
    if parameters.model.name == "propensity":
        outcomes[~events[1] & ~events[0]] = BLANK
    if parameters.model.name == "omission":
        outcomes[~events[0]] = BLANK
    return outcomes, theta


def draw_outcomes(model, examinees, items, seed=0):
    rng = np.random.default_rng(seed)
    return simulate(draw_parameters(model, items, rng), examinees, rng)[0]


def to_wide_csv(cells, item_ids=None, ids=None, **attributes):
    """`cells` is (items, examinees)."""
    item_ids = item_ids or [f"q{n}" for n in range(len(cells))]
    ids = np.arange(cells.shape[1]) if ids is None else ids
    file = io.BytesIO()
    pl.DataFrame({"id": ids, **attributes, **dict(zip(item_ids, cells, strict=True))}).write_csv(
        file
    )
    return file.getvalue()


def read_exam(responses, items=None, booklets=None, ratings=None, limits=None, **options):
    def open_part(part):
        content = part.read_bytes() if hasattr(part, "read_bytes") else part
        return (
            None
            if part is None
            else io.BytesIO(content.encode() if isinstance(content, str) else content)
        )

    files = map(open_part, (responses, items, booklets))
    return read_files(*files, Options(**options), limits or Limits(), ratings=open_part(ratings))


def run_analysis(exam, reference=None, **settings):
    return analyze_exam(exam, AnalysisSettings(**settings), reference)


def analyze_outcomes(outcomes, reference=None, **settings):
    return run_analysis(read_exam(to_wide_csv(outcomes), codes=CODES), reference, **settings)


def get_section_summary(analysis):
    (summary,) = analysis.result.summary.sections.values()
    return summary


def get_node_values(analysis, trait, name):
    nodes = [getattr(item.parameters, trait) for item in analysis.result.items]
    return np.array([node and getattr(node, name) for node in nodes], dtype=float)


def get_flag_codes(analysis):
    return [{flag.code for flag in item.flags} for item in analysis.result.items]


def get_warning_codes(analysis):
    return {warning.code for warning in get_section_summary(analysis).warnings}


def build_keyed_exam(outcomes, choices, rng, **options):
    """The outcomes as marks on choice items with random keys."""
    keys = rng.integers(len(choices), size=len(outcomes))
    offsets = rng.integers(1, len(choices), outcomes.shape) * (outcomes != CORRECT)
    marks = np.array(list(choices))[(keys[:, None] + offsets) % len(choices)]
    marks[outcomes == BLANK] = "."
    items = "item_id,key\n" + "".join(f"q{n},{choices[key]}\n" for n, key in enumerate(keys))
    return read_exam(to_wide_csv(marks), items, choices=list(choices), **options)
