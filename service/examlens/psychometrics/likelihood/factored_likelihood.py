"""One trait's posterior as a product of table rows, with a table for each byte of responses.

The general path spends most of its time on an exponential for each examinee and grid point. Here
the exponentials are tabulated for each response pattern of a few items, under any model.
"""

import numpy as np

from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families.family import compute_log_lowest
from examlens.psychometrics.likelihood.complete_form import CompleteForm
from examlens.psychometrics.likelihood.posterior import MIN_LOG, Quadrature
from examlens.psychometrics.models.definitions import MAX_STEPS

MIN_EXAMINEES_PER_TABLE = 1000  # a table costs as much as 256 examinees on the general path
MAX_TABLES = 24  # with more, the general path's matrix product is as fast
_MIN_LIKELIHOOD = np.exp(MIN_LOG[np.float64] / 2)  # a smaller one may be distorted by clipping


def can_factor_likelihood(quadrature: Quadrature, form: CompleteForm) -> bool:
    """Return whether `compute_factored_expectations` applies, and saves time."""
    nodes, examinee_count = quadrature.parameters.model.nodes, len(form.examinees)
    if len(nodes) > 1 or not quadrature.is_tabulable or examinee_count < MIN_EXAMINEES_PER_TABLE:
        return False
    table_count = form.pack_categories(nodes[0]).byte_count
    return table_count <= MAX_TABLES and examinee_count >= MIN_EXAMINEES_PER_TABLE * table_count


def compute_factored_expectations(
    quadrature: Quadrature, form: CompleteForm, functions: Floats
) -> Floats | None:
    """Compute the posterior means, (functions, examinees), of `functions`, (functions, points).

    Return None if a response pattern is too improbable.
    """
    parameters, theta = quadrature.parameters, quadrature.grids[0].theta
    (node,) = parameters.model.nodes
    categories = form.pack_categories(node)
    lowest = int(not node.is_always_administered)  # the digit of category 0
    log_probabilities = np.zeros((parameters.layout.item_count, MAX_STEPS + 2, len(theta)))
    for nodes, values in parameters.iter_sets():
        log_odds = nodes.family.compute_log_odds(values, theta)
        log_probabilities[nodes.items, lowest:] = compute_log_lowest(log_odds)[:, None]
        steps = slice(lowest + 1, lowest + 1 + nodes.family.steps)
        log_probabilities[nodes.items, steps] += log_odds.swapaxes(0, 1)
    logs = categories.tabulate(log_probabilities[form.items, : categories.category_count])
    logs[0] += quadrature.log_priors[form.group]
    logs -= logs.max(axis=2, keepdims=True)
    tables = np.exp(np.maximum(logs, MIN_LOG[np.float64]))
    likelihoods, *sums = categories.sum_products(
        tables, np.vstack([np.ones(len(theta)), functions])
    )
    return None if likelihoods.min() < _MIN_LIKELIHOOD else np.asarray(sums / likelihoods)
