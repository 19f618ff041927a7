"""Initial values for calibration."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import Model, Node
from examlens.psychometrics.models.item_metadata import ItemMetadata
from examlens.psychometrics.models.layout import Layout
from examlens.psychometrics.models.parameters import Parameters, Population

WEAK_SLOPE = 0.25
MAX_ALTERNATIVE_STARTS = 3
ALTERNATIVE_START_SAMPLE_SIZE = 2000


def compute_initial_parameters(
    response_data: ResponseData, model: Model, item_metadata: ItemMetadata, groups: int = 1
) -> Parameters:
    """Match each node to its category proportions. Nodes without variation are inactive."""
    sets, values = [], []
    for trait, node in enumerate(model.nodes):
        for family, members in item_metadata.get_family_masks(model, trait).items():
            counts = response_data.count_categories(node, family.steps)
            items = np.flatnonzero(members & (np.count_nonzero(counts, axis=1) > 1))
            counts = np.where(counts[items] > 0, counts[items], 0.1)
            guess_probability = safe_divide(1, item_metadata.choices[items], otherwise=0)
            sets.append((trait, family, items))
            values.append(
                family.get_initial_values(
                    counts / counts.sum(axis=1, keepdims=True), guess_probability
                ).ravel()
            )
    layout, vector = Layout.from_sets(model, response_data.shape[0], sets), np.concatenate(values)
    if model.common_slope:
        vector[layout.slope_indices[layout.active_mask]] = 1
    return Parameters(layout, vector, (Population.create_standard(len(model.nodes)),) * groups)


def iter_alternative_starts(
    start: Parameters, fitted: Parameters, response_data: ResponseData
) -> Iterator[Parameters]:
    """Yield other starts, if the likelihood may have a higher maximum than `fitted`.

    Where items form clusters, a trait can converge to any one of them and leave the rest with
    weak slopes. Each dominant principal component of the nodes then gives a start. In a pool,
    too few examinees share a pair of items to estimate the components.
    """
    items = response_data.shape[0]
    if (
        start.model.common_slope
        or response_data.size <= items
        or items > 10 * response_data.max_item_count
    ):
        return
    for trait, node in enumerate(start.model.nodes):
        active_mask = start.active_mask[trait]
        if not (fitted.slopes[trait] < WEAK_SLOPE * start.slopes[trait])[active_mask].any():
            continue
        sample = response_data.codes.take(
            response_data.order[:: -(-response_data.size // ALTERNATIVE_START_SAMPLE_SIZE)]
        ).to_dense()
        components = _find_dominant_components(sample, node)
        for loadings in components if len(components) > 1 else ():
            values = start.values.copy()
            values[start.layout.slope_indices[trait, active_mask]] *= 2 * loadings[active_mask]
            yield replace(start, values=values)


def _find_dominant_components(responses: Integers, node: Node) -> Floats:
    """Find the loadings (components, items) of components near the first and above noise."""
    categories, administered = node.to_categories(responses), node.is_administered(responses)
    means = safe_divide(categories.sum(axis=1), administered.sum(axis=1), otherwise=0)
    residuals = categories - means.astype(np.float32)[:, None] * administered
    products = residuals @ residuals.T
    scale = safe_divide(1, np.sqrt(products.diagonal()), otherwise=0)
    values, vectors = np.linalg.eigh(products * scale * scale[:, None])
    noise = (1 + np.sqrt(len(responses) / responses.shape[1])) ** 2  # the Marchenko–Pastur edge
    dominant_mask = (values > noise) & (values - 1 > 0.4 * (values[-1] - 1))
    loadings: Floats = (vectors[:, dominant_mask] * np.sqrt(values[dominant_mask])).T[
        -MAX_ALTERNATIVE_STARTS:
    ]
    return loadings
