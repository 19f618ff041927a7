"""Simulation of responses from a model."""

import numpy as np

from examlens.psychometrics.data.arrays import Bytes, Floats
from examlens.psychometrics.data.threads import map_in_threads
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from examlens.psychometrics.models.parameters import Parameters, Population
from examlens.psychometrics.models.response_curves import compute_response_probabilities

_BATCH_SIZE = 4096  # examinees whose random numbers are drawn together
_CACHED_CELL_COUNT = 100_000


def draw_traits(population: Population, examinees: int, rng: np.random.Generator) -> Floats:
    """Draw (traits, examinees) from `population`."""
    z = rng.standard_normal((len(population.mean), examinees))
    rho = population.correlation  # 0 with one trait
    z[0] = rho * z[-1] + np.sqrt(1 - rho**2) * z[0]
    traits: Floats = population.mean[:, None] + population.sd[:, None] * z
    return traits


def draw_responses(parameters: Parameters, traits: Floats, rng: np.random.Generator) -> Bytes:
    """Draw responses as (items, examinees). Models with one trait produce no blanks."""
    item_count, examinee_count = parameters.layout.item_count, traits.shape[1]
    responses = np.empty((item_count, examinee_count), dtype=np.uint8)
    part_size = max(_CACHED_CELL_COUNT // item_count, 1)
    for start in range(0, examinee_count, _BATCH_SIZE):
        batch_traits = traits[:, start : start + _BATCH_SIZE].astype(np.float32)
        draws = rng.random((item_count, batch_traits.shape[1]), dtype=np.float32)
        parts = [
            (batch_traits[:, first : first + part_size], draws[:, first : first + part_size])
            for first in range(0, batch_traits.shape[1], part_size)
        ]
        responses[:, start : start + _BATCH_SIZE] = np.hstack(
            list(map_in_threads(lambda part: _select_responses(parameters, *part), parts))
        )
    return responses


def _select_responses(parameters: Parameters, traits: Floats, draws: Floats) -> Bytes:
    """Low uniform `draws` give the highest categories, and high ones a blank."""
    probabilities = compute_response_probabilities(parameters, traits)
    responses = np.full(draws.shape, WRONG, dtype=np.uint8)
    cumulative = np.zeros_like(draws)
    for probability in reversed(probabilities[CORRECT:]):
        cumulative += probability
        responses += (draws < cumulative).view(np.uint8)
    responses -= (responses - BLANK) * (1 - draws < probabilities[BLANK]).view(np.uint8)
    return responses
