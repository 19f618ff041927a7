"""Equates a section to a reference scale, and estimates the error of the link."""

from dataclasses import replace

import numpy as np

from examlens.analysis.calibration.bank_anchors import add_bank_history
from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.calibration.documents import (
    FormFit,
    PrecisionFields,
    add_sitting_evidence,
    build_parameters,
    build_population,
    describe_precision,
)
from examlens.analysis.calibration.link_precision import (
    get_base_examinee_count,
    get_default_link_errors,
    to_link_se,
)
from examlens.analysis.planning.references import Link
from examlens.core.documents import to_finite
from examlens.core.errors import build_field_error
from examlens.psychometrics.covariance.standard_errors import (
    StandardErrors,
    compute_standard_errors,
)
from examlens.psychometrics.data.arrays import Bools, Floats
from examlens.psychometrics.likelihood.connectivity import find_connected_forms
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.linking.drift import Anchors
from examlens.psychometrics.linking.equating import (
    MIN_ANCHORS,
    Equating,
    FitFunction,
    compute_unrelated_log_odds,
    equate,
)
from examlens.psychometrics.linking.link_error import compute_form_variance
from examlens.psychometrics.models.parameters import Parameters
from examlens.schemas.calibration import LinkPrecision
from examlens.schemas.job_settings import Anchors as AnchorSettings
from examlens.schemas.results.summary import AnchorDrift, EquatingSummary

MAX_UNRELATED_ODDS = 5


def equate_section(
    name: str,
    link: Link,
    cohort: Cohort,
    settings: AnchorSettings,
    fit: FitFunction,
    *,
    scored_count: int,
) -> tuple[FormFit, EquatingSummary]:
    """The cohort's first `scored_count` items are scored, and the rest are external anchors."""
    anchor_id_set = set(link.anchors)
    reference = link.reference
    response_data = cohort.response_data
    answers = cohort.answers
    anchor_ids = [item_id if item_id in anchor_id_set else "" for item_id in answers.item_ids]
    parameters = build_parameters(reference, anchor_ids)
    anchors = _build_anchors(link, anchor_ids, parameters)
    if reference.bank:
        anchors = add_bank_history(
            anchors,
            reference.bank,
            anchor_ids,
            response_data.presented_counts,
            fixes_all=settings.item_ids is not None,
        )
    base_sds = build_population(reference.base_population, parameters.model.traits, None).sd
    equating = equate(
        response_data,
        anchors,
        fit,
        base_sds=base_sds,
        drift_threshold=settings.drift_threshold,
        release=settings.release_drifted,
    )
    drifted = [answers.item_ids[item_index] for item_index in np.flatnonzero(equating.drifted[-1])]
    if settings.item_ids is None:
        _check_same_difficulties(name, equating, base_sds[-1], link)
    _check_link(name, cohort, equating.fixed[-1], drifted)
    scored_mask = np.arange(len(anchor_ids)) < (scored_count or len(anchor_ids))
    form_variance = compute_form_variance(
        equating.variances,
        equating.calibration.parameters,
        response_data,
        equating.fixed,
        scored_mask,
    )
    precision = LinkPrecision(
        se=to_link_se(form_variance),
        scale_se=to_link_se(equating.variances.log_scale[-1]),
        base_examinee_count=get_base_examinee_count(reference),
        is_compromised=bool(reference.link and reference.link.is_compromised),
    )
    errors = _add_link_errors(
        compute_standard_errors(equating.calibration, response_data),
        equating,
        response_data,
        precision,
    )
    # A fixed anchor retains its standard errors, which the next link needs.
    slope_se = _read_node_field(link, anchor_ids, parameters, "a_se")
    lower_asymptote_se = _read_node_field(link, anchor_ids, parameters, "c_se")
    errors = replace(
        errors,
        slope=np.where(equating.fixed, slope_se, errors.slope),
        difficulty=np.where(equating.fixed, anchors.difficulty_se, errors.difficulty),
        lower_asymptote=np.where(equating.fixed, lower_asymptote_se, errors.lower_asymptote),
    )
    fields = _describe_linked_precision(link, anchor_ids, anchors, equating, response_data)
    link_errors = [
        (to_link_se(location), to_link_se(log_scale))
        for location, log_scale in zip(
            equating.variances.location, equating.variances.log_scale, strict=True
        )
    ]
    add_sitting_evidence(fields, equating.calibration, response_data, link_errors)
    form = FormFit(
        np.arange(len(anchor_ids)),
        response_data.size,
        equating.calibration,
        errors,
        precision,
        fields,
    )
    summary = _build_equating_summary(
        answers.item_ids, anchors, equating, errors, drifted=drifted, link_se=precision.se
    )
    return form, summary


def _build_anchors(link: Link, item_ids: list[str], parameters: Parameters) -> Anchors:
    def read_field(name: str, default: float) -> Floats:
        values = _read_node_field(link, item_ids, parameters, name)
        return np.where(np.isnan(values), default, values)

    link_se, link_scale_se = get_default_link_errors(link.reference)
    # The section's defaults apply only to a node that describes neither its sample nor its link.
    examinee_counts = read_field("examinee_count", np.inf)
    uses_defaults = np.isinf(examinee_counts) & np.isnan(read_field("link_se", np.nan))
    return Anchors(
        parameters,
        difficulty_se=read_field("b_se", np.nan),
        examinee_count=np.where(
            uses_defaults, link.reference.examinee_count or np.inf, examinee_counts
        ),
        link_se=np.where(uses_defaults, link_se, read_field("link_se", 0)),
        link_scale_se=np.where(uses_defaults, link_scale_se, read_field("link_scale_se", 0)),
    )


def _describe_linked_precision(
    link: Link,
    item_ids: list[str],
    anchors: Anchors,
    equating: Equating,
    response_data: ResponseData,
) -> PrecisionFields:
    """Return each node's precision: unchanged if it is fixed, or else with this link's error."""
    reference_items = {item.item_id: item for item in link.reference.items}
    traits, variances = anchors.parameters.model.traits, equating.variances
    fields = describe_precision(equating.calibration, response_data)
    for index, node_fields in fields.items():
        trait, item_index = index
        if equating.fixed[index]:
            node = getattr(reference_items[item_ids[item_index]], traits[trait])
            examinee_count = anchors.examinee_count[index]
            node_fields.update(
                examinee_count=int(examinee_count) if np.isfinite(examinee_count) else None,
                information=node.information,
                link_se=float(anchors.link_se[index]),
                link_scale_se=float(anchors.link_scale_se[index]),
            )
        else:
            node_fields.update(
                link_se=to_link_se(variances.location[trait]),
                link_scale_se=to_link_se(variances.log_scale[trait]),
            )
    return fields


def _read_node_field(link: Link, item_ids: list[str], parameters: Parameters, name: str) -> Floats:
    """Read the node field `name` as a (traits, items) array, with NaN where it is missing."""
    items = {item.item_id: item for item in link.reference.items}
    return np.array(
        [
            [getattr(getattr(items.get(item_id), trait, None), name, None) for item_id in item_ids]
            for trait in parameters.model.traits
        ],
        dtype=float,
    )


def _check_same_difficulties(name: str, equating: Equating, base_sd: float, link: Link) -> None:
    """Reject anchors with unrelated difficulties. Keys cannot identify scored or true/false
    items."""
    anchor_count, is_bank = len(link.anchors), link.reference.bank is not None
    log_odds = compute_unrelated_log_odds(equating.displacements, base_sd, is_bank=is_bank)
    if log_odds > np.log(MAX_UNRELATED_ODDS):
        message = (
            f"section '{name}' shares {anchor_count} item ids with the calibration, but most of "
            "their difficulties do not match, so the ids appear to name different items; list the "
            "items that both exams contain in `anchors.item_ids`"
        )
        raise build_field_error("anchors.item_ids", message)


def _check_link(name: str, cohort: Cohort, fixed_mask: Bools, drifted: list[str]) -> None:
    if fixed_mask.sum() < MIN_ANCHORS:
        message = (
            f"too few anchors are left in section '{name}' after releasing the drifted items "
            f"({', '.join(drifted)}); add anchors, or set `release_drifted` to false"
        )
        raise build_field_error("anchors", message)
    for form in find_connected_forms(cohort.response_data, fixed_mask):
        if not fixed_mask[form].any():
            message = (
                f"nothing links the form of item '{cohort.answers.item_ids[form[0]]}' to the "
                f"anchors of section '{name}', so it cannot be equated; add anchors to that form"
            )
            raise build_field_error("anchors", message)


def _add_link_errors(
    errors: StandardErrors,
    equating: Equating,
    response_data: ResponseData,
    precision: LinkPrecision,
) -> StandardErrors:
    """Add the variances of the anchors and of the base cohort to those of each group's mean and SD.

    A cohort of n gives its mean the variance σ²/n, and its log SD 1/(2n). With the variance of its
    responses to the anchors, those replace an error that the information matrix cannot give.
    """
    variances = equating.variances
    sds = np.array([population.sd for population in equating.calibration.parameters.populations])
    sizes = np.array([[response_data.size]])
    if response_data.groups is not None:
        sizes = np.bincount(response_data.groups[response_data.order], minlength=len(sds)).clip(1)[
            :, None
        ]
    is_linked = equating.fixed.any(axis=1)
    base_variance = is_linked / (precision.base_examinee_count or np.inf)
    mean_variance = np.where(
        np.isnan(errors.mean) & is_linked,
        (sds**2 + variances.cohort_location * response_data.size) / sizes,
        errors.mean**2,
    )
    log_sd_variance = variances.anchor_log_scale + np.where(
        np.isnan(errors.sd) & is_linked,
        (0.5 + variances.cohort_log_scale * response_data.size) / sizes,
        (errors.sd / sds) ** 2,
    )
    is_regularized = ~np.isnan(equating.log_sd_variance)
    log_sd_variance[0, is_regularized] = equating.log_sd_variance[is_regularized]
    return replace(
        errors,
        mean=np.sqrt(mean_variance + variances.anchor_location + base_variance),
        sd=sds * np.sqrt(log_sd_variance + base_variance / 2),
    )


def _build_equating_summary(
    item_ids: list[str],
    anchors: Anchors,
    equating: Equating,
    errors: StandardErrors,
    *,
    drifted: list[str],
    link_se: float,
) -> EquatingSummary:
    parameters, displacements = equating.calibration.parameters, equating.displacements
    changes, change_errors = np.full((2, *displacements.shift.shape), np.nan)
    if anchors.trends:
        changes[-1], change_errors[-1] = anchors.trends.estimate_change(
            displacements.shift[-1], displacements.se[-1]
        )
    tested_mask = equating.fixed | equating.drifted | np.isfinite(displacements.shift)
    return EquatingSummary(
        mean=parameters.population.mean[-1],
        sd=parameters.population.sd[-1],
        mean_se=to_finite(errors.mean[0, -1]),
        sd_se=to_finite(errors.sd[0, -1]),
        link_se=link_se,
        propensity_linked=bool(equating.fixed[0].any()) if len(equating.fixed) > 1 else None,
        drifted_items=drifted,
        anchors=[
            AnchorDrift(
                item_id=item_ids[item_index],
                trait=parameters.model.traits[trait],
                drift=to_finite(displacements.shift[trait, item_index]),
                drift_se=to_finite(displacements.se[trait, item_index]),
                gradual_drift=to_finite(changes[trait, item_index]),
                gradual_drift_se=to_finite(change_errors[trait, item_index]),
                rmsd=to_finite(displacements.gap[trait, item_index]),
                drifted=bool(equating.drifted[trait, item_index]),
                held=bool(equating.fixed[trait, item_index]),
            )
            for trait, item_index in zip(*np.nonzero(tested_mask), strict=True)
        ],
    )
