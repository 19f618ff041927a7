"""How each rater's ratings compare with the model's predictions."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Floats, safe_divide
from examlens.psychometrics.raters.ratings import Ratings
from examlens.psychometrics.raters.residuals import RatingMoments

_MIN_VARIANCE = 1e-3  # bounds the outfit term of a rating that was predicted almost surely


@dataclass(frozen=True)
class RaterFit:
    """Each array is (raters,), and NaN for a rater without ratings."""

    infit: Floats  # Σ squared residuals / Σ variances
    infit_z: Floats  # by the Wilson–Hilferty transformation
    outfit: Floats  # the mean squared standardized residual
    central_tendency: Floats  # 1 − the ratings' SD / their predicted SD
    shift_per_logit: Floats  # the change in the mean rating per logit of severity, in item SDs


def compute_rater_fit(ratings: Ratings, moments: RatingMoments) -> RaterFit:
    """`ratings` are those that `moments` describes."""
    total, counts = ratings.sum_by_rater, ratings.sum_by_rater()
    squared_residuals, variances = (ratings.values - moments.means) ** 2, moments.variances
    infit = safe_divide(total(squared_residuals), total(variances))
    infit_variance = total((moments.fourth_moments - variances**2).clip(0))
    infit_sd = safe_divide(np.sqrt(infit_variance), total(variances))
    cells = ratings.cells.rating_cells
    cell_sizes = np.bincount(cells)[cells]

    def center_in_cells(values: Floats) -> Floats:
        return np.asarray(values - np.bincount(cells, values)[cells] / cell_sizes)

    observed_spread = total(center_in_cells(ratings.values) ** 2)
    predicted_spread = total(center_in_cells(moments.means) ** 2 + variances * (1 - 1 / cell_sizes))
    item_sizes = np.bincount(ratings.items)
    item_means = safe_divide(np.bincount(ratings.items, ratings.values), item_sizes)
    item_squares = np.bincount(ratings.items, (ratings.values - item_means[ratings.items]) ** 2)
    item_sds = np.sqrt(safe_divide(item_squares, item_sizes))[ratings.items]
    return RaterFit(
        infit=infit,
        infit_z=safe_divide(3 * (np.cbrt(infit) - 1), infit_sd) + infit_sd / 3,
        outfit=safe_divide(total(squared_residuals / variances.clip(_MIN_VARIANCE)), counts),
        central_tendency=1 - np.sqrt(safe_divide(observed_spread, predicted_spread)),
        shift_per_logit=safe_divide(total(safe_divide(moments.information, item_sds, 0)), counts),
    )
