"""Spline profiles as documents."""

import numpy as np

from examlens.core.documents import to_finite
from examlens.psychometrics.classical.empirical_curves import MIN_POINTS, Curves
from examlens.psychometrics.classical.splines import Profiles, fit_profiles
from examlens.schemas.results.items import Profile, SplineProfiles

_CROSSING_LEVELS = np.array([0.5, 0.25, 0.75])


def build_spline_profiles(
    conditional: Curves, cumulative: Curves
) -> tuple[list[SplineProfiles], Profiles]:
    """Return a document for each row of the curves, and the conditional profiles as arrays."""
    row_count = len(conditional.t)
    curves = conditional.stack(cumulative)
    profiles = fit_profiles(curves, from_zero=np.arange(2 * row_count) >= row_count)
    documents = _build_documents(curves, profiles)
    reason = f"the answers fall on fewer than {MIN_POINTS} distinct levels"
    pairs = [
        SplineProfiles(
            conditional=conditional_profile,
            cumulative=cumulative_profile,
            reason=None if conditional_profile and cumulative_profile else reason,
        )
        for conditional_profile, cumulative_profile in zip(
            documents[:row_count], documents[row_count:], strict=True
        )
    ]
    return pairs, Profiles(profiles.t[:row_count], profiles.y[:row_count])


def _build_documents(curves: Curves, profiles: Profiles) -> list[Profile | None]:
    points = np.stack([curves.t, curves.y], axis=2)
    knots = np.stack([profiles.t, profiles.y], axis=2).tolist()
    crossings = profiles.find_crossings(_CROSSING_LEVELS).tolist()
    distances = profiles.compute_ideal_distance()
    documents: list[Profile | None] = [None] * len(knots)
    for row in np.flatnonzero(curves.usable):
        _, (t1, y1), (t2, y2), _ = knots[row]
        difficulty, lower, upper = map(to_finite, crossings[row])
        documents[row] = Profile(
            points=points[row, : curves.length[row]].tolist(),
            knots=knots[row],
            difficulty=difficulty,
            lower=lower,
            upper=upper,
            width=t2 - t1,
            rise=y2 - y1,
            complexity=(t1 + t2) / 2,
            ideal_distance=distances[row],
        )
    return documents
