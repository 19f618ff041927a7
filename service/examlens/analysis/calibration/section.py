"""A section's calibration: estimated, equated or frozen."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.calibration.documents import (
    FormFit,
    build_form_fit,
    build_parameters,
    describe_calibration,
    replace_item_nodes,
)
from examlens.analysis.calibration.linking import equate_section
from examlens.analysis.calibration.model_selection import get_prescribed_model, select_best_model
from examlens.analysis.calibration.raters import RaterEstimates
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.core.errors import build_field_error
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.likelihood.connectivity import find_connected_forms
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.raters.calibration import FacetCalibration
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.summary import EquatingSummary


@dataclass(frozen=True)
class CalibratedSection:
    document: SectionCalibration
    model_reason: str
    forms: list[FormFit] = field(default_factory=list)  # empty if the parameters are frozen
    equating: EquatingSummary | None = None
    pretest: FormFit | None = None  # of all items, with only the pretest items estimated
    log_likelihood: float | None = None  # only with raters; otherwise item fit computes it
    rater_parameter_count: int = 0


def calibrate_section(
    plan: Plan, section: SectionPlan, cohort: Cohort, on_pass: Callable[[], None]
) -> CalibratedSection:
    """Estimate, equate or freeze the section. `cohort` has the items that set its scale."""
    response_data, choice = cohort.response_data, get_prescribed_model(plan, section)
    if section.frozen and choice:
        return CalibratedSection(section.frozen, choice.reason)
    fit = partial(
        calibrate,
        item_metadata=cohort.item_metadata,
        correlated=plan.settings.correlated,
        on_iteration=on_pass,
    )
    choice = choice or select_best_model(section, cohort, fit)
    if cohort.solver:
        fit, choice = partial(fit, solver=cohort.solver), replace(choice, fitted=None)
    equating, unlinked = None, list[Integers]()
    if not section.link:
        unlinked = find_connected_forms(response_data, np.zeros(response_data.shape[0], dtype=bool))
    if len(unlinked) > 1 and cohort.groups:
        message = f"no item or examinee links the forms of section '{section.name}'"
        raise build_field_error("groups", f"{message}, so its groups cannot be compared")
    if section.link and plan.settings.anchors:
        form, equating = equate_section(
            section.name,
            section.link,
            cohort,
            plan.settings.anchors,
            partial(fit, response_data, choice.model),
            scored_count=len(section.order.scored),
        )
        forms = [form]
    elif len(unlinked) > 1 and not cohort.solver:  # forms can share raters, and need one fit
        forms = []
        for items in unlinked:
            form_data = ResponseData.from_responses(
                response_data.codes.select(items), cohort.weights
            )
            estimate = fit(
                form_data, choice.model, item_metadata=cohort.item_metadata.select(items)
            )
            forms.append(build_form_fit(items, estimate, form_data))
    else:
        estimate = choice.fitted or fit(response_data, choice.model)
        forms = [build_form_fit(np.arange(response_data.shape[0]), estimate, response_data)]
    if not isinstance(forms[0].estimate, FacetCalibration):
        document = describe_calibration(plan, section, cohort, forms)
        return CalibratedSection(document, choice.reason, forms, equating)
    estimates = RaterEstimates(forms[0].estimate)
    forms = [estimates.replace_errors(forms[0])]
    document = describe_calibration(plan, section, cohort, forms)
    document = estimates.add_raters(document, cohort, section.rater_points)
    if len(unlinked) > 1:
        unlinked_forms = [[cohort.answers.item_ids[row] for row in rows] for rows in unlinked]
        document = document.model_copy(update={"unlinked_forms": unlinked_forms, "scale": None})
    return CalibratedSection(
        document,
        choice.reason,
        forms,
        equating,
        log_likelihood=estimates.log_likelihood,
        rater_parameter_count=estimates.parameter_count,
    )


def calibrate_pretest(
    calibrated: CalibratedSection,
    cohort: Cohort,
    first_pretest_row: int,
    on_pass: Callable[[], None],
) -> CalibratedSection:
    """Estimate the items from row `first_pretest_row` onward, with all other parameters fixed."""
    document, response_data = calibrated.document, cohort.response_data
    fixed_parameters = build_parameters(document, cohort.answers.item_ids)
    if not len(
        estimated_rows := first_pretest_row
        + np.flatnonzero(~fixed_parameters.active_mask[-1, first_pretest_row:])
    ):
        return calibrated
    estimate = calibrate(
        response_data,
        document.engine_model,
        cohort.item_metadata,
        fixed=fixed_parameters,
        fix_populations=True,
        on_iteration=on_pass,
        solver=cohort.solver,
    )
    form = build_form_fit(np.arange(response_data.shape[0]), estimate, response_data, document.link)
    if isinstance(estimate, FacetCalibration):
        form = RaterEstimates(estimate).replace_errors(form)
    return replace(
        calibrated,
        document=replace_item_nodes(document, cohort, form, estimated_rows),
        pretest=form,
    )
