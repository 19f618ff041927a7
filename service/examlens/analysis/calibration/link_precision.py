"""Reads the error of a calibration's link, and checks whether its scale can be trusted."""

from collections.abc import Iterator, Sequence

import numpy as np

from examlens.schemas.calibration import MAX_LINK_SE, LinkPrecision, SectionCalibration
from examlens.schemas.results.summary import Caution

MAX_LINK_SE_IN_SDS = 0.1


def get_base_examinee_count(reference: SectionCalibration) -> int | None:
    if reference.link:
        return reference.link.base_examinee_count
    return None if reference.prior else reference.examinee_count


def get_default_link_errors(reference: SectionCalibration) -> tuple[float, float]:
    """Return `link_se` and `link_scale_se` for nodes that state neither them nor a sample size.

    A section that was equated before version 0.3.0 has a `prior` but no `link`. Its link variance
    is the variance of its mean minus the sampling variance. Without `mean_se`, the sampling
    variance is used, which equals the link variance if the anchors have a reliability of 0.5.
    """
    if reference.link:
        return reference.link.se, reference.link.scale_se
    if not reference.prior:
        return 0.0, 0.0
    cohort = reference.population.proficiency
    sampling_variance = cohort.sd**2 / (reference.examinee_count or np.inf)
    variance = sampling_variance
    if cohort.mean_se is not None:
        variance = max(min(abs(cohort.mean_se), MAX_LINK_SE) ** 2 - sampling_variance, 0)
    return to_link_se(variance), to_link_se(variance / cohort.sd**2)


def accumulate_link_errors(chain: Sequence[SectionCalibration]) -> LinkPrecision:
    """Sum the variances of successive links that were made before version 0.3.0."""
    variances = np.square([get_default_link_errors(section) for section in chain]).sum(axis=0)
    return LinkPrecision(se=to_link_se(variances[0]), scale_se=to_link_se(variances[1]))


def to_link_se(variance: float) -> float:
    """Convert `variance` to a standard error. An infinite or NaN one gives `MAX_LINK_SE`."""
    return float(np.fmin(np.sqrt(variance), MAX_LINK_SE))


def check_link_precision(calibration: SectionCalibration) -> Iterator[Caution]:
    """Yield a link's blocking warnings, whether the job estimated `calibration` or froze it."""
    if calibration.link and calibration.link.is_compromised:
        message = (
            "The scale rests on a link that groups flagged by `compromise` have moved. Equate that "
            "sitting again with `compromise.exclude_flagged` set to true, and use its calibration."
        )
        yield Caution(code="compromised_link", message=message)
    link_se, _ = get_default_link_errors(calibration)
    se_in_sds = link_se / calibration.base_population.proficiency.sd
    if se_in_sds > MAX_LINK_SE_IN_SDS:
        message = (
            f"The link to the base scale has a standard error of {se_in_sds:.3f} SD, above the "
            f"limit of {MAX_LINK_SE_IN_SDS}. All scale scores and cuts share that error, so do not "
            "release them. Equate to a calibration from a larger sitting, or use more anchors."
        )
        if not calibration.link:
            message += (
                " The link predates version 0.3.0, so its error is approximate; equating that "
                "sitting again measures it."
            )
        yield Caution(code="weak_link", message=message)
