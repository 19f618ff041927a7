"""Tables for whatever depends on an examinee of a complete form through only one number.

With one trait and linear nodes, the posterior depends only on the statistic s = Σ a·x. Under any
model, the item curves depend only on the trait score. Each is computed at knots by the general
code, and interpolated.
"""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.data.interpolation import Interpolator, count_knots
from examlens.psychometrics.families.family import SLOPE
from examlens.psychometrics.likelihood.complete_form import CompleteForm, PackedCategories
from examlens.psychometrics.likelihood.posterior import Posterior, Quadrature
from examlens.psychometrics.models.parameters import Parameters

# A table has a fixed cost, and a knot costs about as much as two examinees on the general path.
MIN_TABULATED_EXAMINEES = 3000
MIN_EXAMINEES_PER_KNOT = 3
# An interval's width, times the largest posterior SD or the steepest log-odds. In those units the
# nearest singularity is at a distance of about π.
_RELATIVE_WIDTH = 0.25


@dataclass(frozen=True)
class TabulatedPosterior:
    categories: PackedCategories
    interpolator: Interpolator  # from the knots to each examinee's statistic
    at_knots: Posterior

    @classmethod
    def from_form(
        cls, quadrature: Quadrature, form: CompleteForm, degree: int
    ) -> TabulatedPosterior:
        """Tabulate the posterior of a `form` for which `can_tabulate_posterior` is true."""
        parameters = quadrature.parameters
        categories = form.pack_categories(parameters.model.nodes[0])
        slopes = _get_step_slopes(parameters)[0, form.items]
        statistics = categories.sum_by_examinee(
            np.outer(slopes, np.arange(categories.category_count))
        )
        interpolator = Interpolator(statistics, _get_statistic_width(quadrature, form), degree)
        at_knots = quadrature.compute_posterior_at(interpolator.knots, form.items, form.group)
        return cls(categories, interpolator, at_knots)


def can_tabulate_posterior(quadrature: Quadrature, form: CompleteForm, degree: int) -> bool:
    """Return whether the posterior depends only on Σ a·x, and a table of it saves time."""
    if not quadrature.parameters.layout.has_sufficient_statistic:
        return False
    if not quadrature.is_tabulable or len(form.examinees) < MIN_TABULATED_EXAMINEES:
        return False
    span = float(np.abs(_get_step_slopes(quadrature.parameters)[1, form.items]).sum())
    return _has_few_knots(form, count_knots(span, _get_statistic_width(quadrature, form), degree))


def build_trait_interpolator(
    parameters: Parameters, trait: int, form: CompleteForm, scores: Floats, degree: int
) -> Interpolator | None:
    """Build an interpolator of `trait`'s curves at `scores`, or None if it would save no time."""
    if len(form.examinees) < MIN_TABULATED_EXAMINEES:
        return None
    width = _RELATIVE_WIDTH / (float(np.abs(_get_step_slopes(parameters, trait)[1]).max()) or 1)
    if not _has_few_knots(form, count_knots(float(np.ptp(scores)), width, degree)):
        return None
    return Interpolator(scores.astype(float, copy=False), width, degree)


def _has_few_knots(form: CompleteForm, knot_count: float) -> bool:
    return len(form.examinees) >= MIN_EXAMINEES_PER_KNOT * knot_count


def _get_step_slopes(parameters: Parameters, trait: int = 0) -> Floats:
    """Return (2, items): the trait's slopes for one step and for all steps; 0 if inactive."""
    slopes = np.zeros((2, parameters.layout.item_count))
    for nodes, values in parameters.iter_sets(trait):
        slopes[:, nodes.items] = np.outer([1, nodes.family.steps], values[:, SLOPE])
    return slopes


def _get_statistic_width(quadrature: Quadrature, form: CompleteForm) -> float:
    """A posterior is no wider than its prior, or than the step of a grid that is too coarse."""
    prior_sd = float(quadrature.parameters.populations[form.group].sd[0])
    return _RELATIVE_WIDTH / max(prior_sd, quadrature.grids[0].step)
