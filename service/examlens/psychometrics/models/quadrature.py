"""Equally spaced grids over the traits, and a population's weights on them."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families.family import SLOPE, compute_log_lowest
from examlens.psychometrics.models.parameters import Parameters, Population

CALIBRATION_HALF_WIDTH, SCORING_HALF_WIDTH = 5.0, 6.0  # population SDs to each side of the mean
MAX_POINTS = 1201
# Spacing in posterior SDs. The trapezoid rule's error on a Gaussian is 2·exp(−2π²/spacing²).
CALIBRATION_SPACING = 1.6
SCORING_SPACING = 1.1
_PROBE_Z = np.linspace(-4, 4, 33)  # SDs from the mean, at which a posterior's width is evaluated
_TAIL_Z = np.linspace(0, 12, 25)  # the same, for the posterior tail of an extreme response pattern
_NEGLIGIBLE_LOG_RATIO = 9  # a log density this far below its maximum is ignored


@dataclass(frozen=True)
class Grid:
    points: int
    low: float
    high: float

    @property
    def step(self) -> float:
        return (self.high - self.low) / (self.points - 1)

    @property
    def theta(self) -> Floats:
        return self.low + self.step * np.arange(self.points)

    def can_replace(self, required: Grid) -> bool:
        """Return whether this grid is nearly as fine and as wide as `required`."""
        tolerance = (required.high - required.low) / (8 * CALIBRATION_HALF_WIDTH)
        is_wide_enough = (
            self.low <= required.low + tolerance and self.high >= required.high - tolerance
        )
        return is_wide_enough and self.step <= 1.1 * required.step


def build_calibration_grids(
    parameters: Parameters, max_item_count: int | None = None
) -> list[Grid]:
    """Build each trait's grid, for up to `max_item_count` items per examinee (default: all)."""
    traits = range(len(parameters.model.nodes))
    return [
        _build_grid(parameters, t, CALIBRATION_SPACING, CALIBRATION_HALF_WIDTH, max_item_count)
        for t in traits
    ]


def build_scoring_grids(
    parameters: Parameters, spacing: float = SCORING_SPACING, max_item_count: int | None = None
) -> list[Grid]:
    """Build grids finer than those of calibration, and wide enough for a perfect score."""
    return [
        _build_grid(
            parameters,
            trait,
            spacing,
            _compute_half_width(parameters, trait, max_item_count),
            max_item_count,
        )
        for trait in range(len(parameters.model.nodes))
    ]


def _build_grid(
    parameters: Parameters,
    trait: int,
    spacing: float,
    half_width: float,
    max_item_count: int | None,
) -> Grid:
    """Build a grid that covers every population and resolves the narrowest possible posterior."""
    populations, sets = parameters.populations, list(parameters.iter_sets(trait))
    low = min(
        population.mean[trait] - half_width * population.sd[trait] for population in populations
    )
    high = max(
        population.mean[trait] + half_width * population.sd[trait] for population in populations
    )
    probe = (high + low) / 2 + (high - low) / (2 * half_width) * _PROBE_Z
    # A posterior's precision is the prior's, plus the curvatures of the administered items.
    curvatures = np.vstack(
        [
            np.zeros_like(probe),
            *(nodes.family.compute_curvature(values, probe) for nodes, values in sets),
        ]
    )
    if max_item_count and max_item_count < len(curvatures) - 1:
        curvatures = np.partition(curvatures, -max_item_count, axis=0)[-max_item_count:]
    prior = max(
        1 / (population.sd[trait] ** 2 * (1 - population.correlation**2))
        for population in populations
    )
    precision = curvatures.sum(axis=0).max() + prior
    # One steep curve needs a finer grid than that. A logistic one's curvature peaks at a²/4.
    slopes = [np.abs(values[:, SLOPE]).max() for _, values in sets]
    max_slope = max([2 * np.sqrt(curvatures.max()), *slopes])
    min_sd = min(population.sd[trait] for population in populations)
    step = spacing / max(np.sqrt(precision), max_slope, 2.5 / min_sd)
    points = min(2 * int(np.ceil((high - low) / 2 / step - 1e-9)) + 1, MAX_POINTS)
    return Grid(points, float(low), float(high))


def _compute_half_width(parameters: Parameters, trait: int, max_item_count: int | None) -> float:
    """Compute the distance in SDs at which an extreme pattern's posterior becomes negligible."""
    population, half_width = parameters.population, SCORING_HALF_WIDTH
    proportion = min((max_item_count or np.inf) / parameters.layout.item_count, 1)
    for side in (-1, 1):
        theta = population.mean[trait] + side * population.sd[trait] * _TAIL_Z
        log_density = -(_TAIL_Z**2) / 2
        for nodes, values in parameters.iter_sets(trait):
            odds = nodes.family.compute_log_odds(values, theta)
            # The extreme pattern has each item in its highest category, or else in its lowest.
            is_highest = side * values[:, SLOPE, None] > 0
            log_density += proportion * (compute_log_lowest(odds) + is_highest * odds[-1]).sum(
                axis=0
            )
        half_width = max(
            half_width, _TAIL_Z[log_density > log_density.max() - _NEGLIGIBLE_LOG_RATIO][-1]
        )
    return half_width


def _standardize(population: Population, grids: list[Grid]) -> tuple[Floats, Floats]:
    """Compute z and R⁻¹z at every point of the product grid: (traits, points₁[, points₂])."""
    z = np.empty((len(grids), *(grid.points for grid in grids)))
    for trait, axis in enumerate(np.ix_(*(grid.theta for grid in grids))):
        z[trait] = (axis - population.mean[trait]) / population.sd[trait]
    rho = population.correlation
    return z, (z - rho * z[::-1]) / (1 - rho**2)


def compute_log_weights(population: Population, grids: list[Grid]) -> Floats:
    """Compute the population's log weight at every grid point: (points₁[, points₂])."""
    z, whitened = _standardize(population, grids)
    log_density: Floats = -0.5 * (z * whitened).sum(axis=0)
    log_density -= log_density.max()
    log_density -= np.log(np.exp(np.maximum(log_density, -700)).sum())
    return log_density


def compute_population_gradients(
    population: Population, grids: list[Grid], weights: Floats
) -> Floats:
    """Differentiate the log weights by means, log SDs and Fisher's z: (2·traits + 1, ...)."""
    z, whitened = _standardize(population, grids)
    by_mean = [component / sd for component, sd in zip(whitened, population.sd, strict=True)]
    by_z = whitened[0] * whitened[-1] * (1 - population.correlation**2) * (len(grids) - 1)
    scores = np.array([*by_mean, *(z * whitened), by_z])
    flat = scores.reshape(len(scores), -1)
    flat -= (flat @ weights.ravel())[:, None]
    return scores
