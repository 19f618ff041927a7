"""Which parameters a calibration estimates, within what bounds, and under what priors."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.models.parameters import MAX_CORRELATION, Parameters
from examlens.psychometrics.models.priors import Priors

_MAX_MEAN, _MAX_LOG_SD = 10.0, 2.5


@dataclass(frozen=True)
class Constraints:
    """Each array is indexed like `Parameters.to_vector()`."""

    free: Bools
    lower: Floats
    upper: Floats
    anchored: Bools  # (traits,): whether fixed nodes set the trait's scale
    shared_slopes: Integers  # the indices of the estimated slopes that are constrained to be equal
    priors: Priors

    @classmethod
    def from_parameters(
        cls,
        start: Parameters,
        fixed_mask: Bools,
        priors: Priors,
        *,
        correlated: bool = True,
        fix_populations: bool = False,
        fixed_sd_mask: Bools | bool = False,
    ) -> Constraints:
        """Build constraints. `fixed_mask` is (traits, items).

        `fixed_sd_mask` is (traits,), and applies to the reference group.
        """
        layout, traits = start.layout, len(fixed_mask)
        anchored = (fixed_mask & start.active_mask).sum(axis=1) > 0
        free, lower, upper = np.zeros((3, len(start.to_vector())))
        for nodes in layout.sets:
            nodes.get_view(free)[:] = ~fixed_mask[nodes.trait, nodes.items, None]
            nodes.get_view(lower)[:], nodes.get_view(upper)[:] = nodes.family.get_bounds()
        shared_slopes = layout.slope_indices[
            start.active_mask & ~fixed_mask & start.model.common_slope
        ]
        if anchored[-1]:  # the common slope is then the anchors'
            free[shared_slopes] = False
            shared_slopes = shared_slopes[:0]
        # A population's parameters are its means, its log SDs, and its correlation as Fisher's z.
        if not fix_populations:
            correlation = correlated and traits == 2 and start.measured.all()
            start.get_population_view(free)[:] = [*start.measured, *start.measured, correlation]
            estimated_sds = anchored & np.logical_not(fixed_sd_mask)
            # The reference group sets the scale of a trait, unless fixed nodes do.
            start.get_population_view(free)[0] = [*anchored, *estimated_sds, correlation]
        bounds = [*[_MAX_MEAN] * traits, *[_MAX_LOG_SD] * traits, np.arctanh(MAX_CORRELATION)]
        start.get_population_view(upper)[:] = bounds
        start.get_population_view(lower)[:] = np.negative(bounds)
        return cls(
            free=free > 0,
            lower=np.where(free, lower, -np.inf),
            upper=np.where(free, upper, np.inf),
            anchored=anchored,
            shared_slopes=shared_slopes,
            priors=priors,
        )
