"""Converts between the engine's `Parameters` and the calibration document, in both directions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from examlens.analysis.calibration.cohort import Cohort
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.core.documents import to_finite
from examlens.exams.categories import Categories
from examlens.exams.scheme import Item
from examlens.psychometrics.covariance.standard_errors import (
    StandardErrors,
    compute_standard_errors,
)
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.diagnostics.item_fit import compute_observed_curves
from examlens.psychometrics.estimation.optimizer import Calibration
from examlens.psychometrics.families.family import SLOPE, Family
from examlens.psychometrics.likelihood.node_derivatives import NodeDerivatives
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.linking.precision import compute_node_information, count_node_responses
from examlens.psychometrics.models import parameters as engine
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from examlens.psychometrics.models.parameters import MAX_CORRELATION, Parameters
from examlens.psychometrics.models.quadrature import Grid, build_scoring_grids
from examlens.psychometrics.raters.calibration import FacetCalibration
from examlens.schemas.calibration import (
    CalibratedItem,
    GridSettings,
    GroupPopulation,
    LinkPrecision,
    NodeParameters,
    Population,
    SectionCalibration,
    SittingEvidence,
    TraitDistribution,
)
from examlens.schemas.job_settings import EstimatorName

type PrecisionFields = dict[tuple[int, int], dict[str, object]]

_RATE_DECIMALS = 2


@dataclass(frozen=True)
class FormFit:
    """The estimates for items that are on one scale, which are usually all of a section's items."""

    item_indices: Integers  # in the section
    examinee_count: int
    estimate: Calibration
    errors: StandardErrors
    link: LinkPrecision | None
    # By trait and item index: the fields of `NodeParameters` that describe its precision.
    precision_fields: PrecisionFields


def build_population(
    population: Population, traits: Sequence[str], correlation: float | None
) -> engine.Population:
    """Convert the distributions of `traits` to the engine's arrays."""
    distributions = [getattr(population, name) for name in traits]
    means, sds = np.array([(trait.mean, trait.sd) for trait in distributions], dtype=float).T
    return engine.Population(means, sds, (correlation or 0.0) if len(traits) > 1 else 0.0)


def build_parameters(calibration: SectionCalibration, item_ids: Sequence[str]) -> Parameters:
    """Build the parameters of `item_ids`. An unknown or annulled item has no active node."""
    model = calibration.engine_model
    items = {item.item_id: item for item in calibration.items if not item.annulled}
    nodes = {}
    for trait, name in enumerate(model.traits):
        for item_index, item_id in enumerate(item_ids):
            if (item := items.get(item_id)) and (node := getattr(item, name)):
                family = item.get_family(model, name)
                nodes[trait, item_index] = family, node.to_slope_intercept(family)
    populations = tuple(
        build_population(group, model.traits, group.correlation)
        for group in calibration.groups.values()
    ) or (build_population(calibration.population, model.traits, calibration.correlation),)
    return Parameters.from_nodes(model, len(item_ids), nodes, populations)


def build_scoring_parameters(
    calibration: SectionCalibration, item_ids: Sequence[str], estimator: EstimatorName
) -> Parameters:
    """Build the parameters of `item_ids`, with the prior of `estimator` as the population."""
    parameters = build_parameters(calibration, item_ids)
    if estimator == "eap_joint":
        return parameters
    prior = build_population(
        calibration.base_population, parameters.model.traits, calibration.correlation
    )
    return replace(parameters, populations=(prior,))


def resolve_grids(calibration: SectionCalibration, estimator: EstimatorName) -> list[Grid]:
    """Return each trait's quadrature grid: the stated one, or a default for all of the items.

    A score therefore depends neither on where it is computed nor on the rest of the batch.
    """
    settings_by_trait = {
        "propensity": calibration.propensity_grid or calibration.grid,
        "proficiency": calibration.grid,
    }
    settings = [settings_by_trait[trait] for trait in calibration.engine_model.traits]
    grids = [Grid(grid.points, grid.low, grid.high) for grid in settings if grid]
    if len(grids) == len(settings):
        return grids
    # Only the first trait, propensity, can have a grid while the other has none.
    item_ids = [item.item_id for item in calibration.items]
    parameters = build_scoring_parameters(calibration, item_ids, estimator)
    return grids + build_scoring_grids(parameters)[len(grids) :]


def describe_precision(estimate: Calibration, response_data: ResponseData) -> PrecisionFields:
    """Return the sample size and information matrix of each node."""
    parameters = estimate.parameters
    return {
        (nodes.trait, item_index): {"examinee_count": count, "information": information}
        for nodes in parameters.layout.sets
        for item_index, count, information in zip(
            nodes.items.tolist(),
            count_node_responses(parameters, nodes, response_data).tolist(),
            compute_node_information(parameters, nodes, response_data).tolist(),
            strict=True,
        )
    }


def add_sitting_evidence(
    fields: PrecisionFields,
    estimate: Calibration,
    response_data: ResponseData,
    link_errors: Sequence[tuple[float, float]],
) -> None:
    """Add each node's `sitting` to `fields`. `link_errors` has each trait's two link errors.

    With raters, `response_data` has only mean ratings, so no evidence is added.
    """
    if isinstance(estimate, FacetCalibration):
        return
    parameters = estimate.parameters
    counts = compute_observed_curves(parameters, response_data)
    for nodes, values in parameters.iter_sets():
        derivatives = NodeDerivatives(nodes, values, counts.traits[nodes.trait])
        gradients = derivatives.compute_gradient(response_data)
        matrices = derivatives.compute_information()
        response_counts = count_node_responses(parameters, nodes, response_data)
        link_se, link_scale_se = link_errors[nodes.trait]
        for row, item_index in enumerate(nodes.items.tolist()):
            fields[nodes.trait, item_index]["sitting"] = SittingEvidence(
                examinee_count=int(response_counts[row]),
                gradient=gradients[row].tolist(),
                information=matrices[row].tolist(),
                link_se=link_se,
                link_scale_se=link_scale_se,
            )


def build_form_fit(
    items: Integers,
    estimate: Calibration,
    response_data: ResponseData,
    link: LinkPrecision | None = None,
) -> FormFit:
    """Add standard errors to `estimate`. Estimated nodes inherit the errors of `link`, if any."""
    fields = describe_precision(estimate, response_data)
    if link:
        for node_fields in fields.values():
            node_fields.update(link_se=link.se, link_scale_se=link.scale_se)
        link_errors = [(link.se, link.scale_se)] * len(estimate.parameters.model.traits)
        add_sitting_evidence(fields, estimate, response_data, link_errors)
    return FormFit(
        items,
        response_data.size,
        estimate,
        compute_standard_errors(estimate, response_data),
        link,
        fields,
    )


def describe_calibration(
    plan: Plan, section: SectionPlan, cohort: Cohort, forms: list[FormFit]
) -> SectionCalibration:
    model = forms[0].estimate.parameters.model
    item_ids = cohort.answers.item_ids
    nodes = {
        item_id: item_nodes
        for form in forms
        for item_id, item_nodes in _build_nodes(cohort, form).items()
    }
    items = (plan.scheme.items[item_index] for item_index in sorted(section.items))
    rates = _compute_outcome_rates(plan, cohort, nodes)
    unlinked = [[item_ids[item_index] for item_index in form.item_indices] for form in forms]
    document = SectionCalibration.model_validate(
        {
            "model": model.name,
            "rated_model": model.rated_model,
            "items": [
                _build_item(item, nodes.get(item.item_id, dict.fromkeys(model.traits))).model_copy(
                    update=rates.get(item.item_id)
                )
                for item in items
            ],
            "correlation": _compute_correlation(forms),
            "population": Population(**_build_distributions(forms[0], group=0)),
            "group_attribute": plan.settings.groups.attribute if plan.settings.groups else None,
            "groups": _build_groups(cohort, forms[0]),
            "prior": _build_prior(section, forms[0]),
            "estimator": section.estimator,
            "unlinked_forms": unlinked if len(forms) > 1 else [],
            "scale": section.scale if len(forms) == 1 else None,
            "basis_origin": section.basis_origin,
            "examinee_count": sum(form.examinee_count for form in forms),
            "link": forms[0].link,
        }
    )
    parameters = build_scoring_parameters(document, item_ids, section.estimator)
    *propensity, proficiency = (
        GridSettings(**asdict(grid)) for grid in build_scoring_grids(parameters)
    )
    return document.model_copy(
        update={"grid": proficiency, "propensity_grid": propensity[0] if propensity else None}
    )


def replace_item_nodes(
    document: SectionCalibration, cohort: Cohort, form: FormFit, rows: Integers
) -> SectionCalibration:
    """Return `document` with the estimates of `form` for the cohort's items at `rows`."""
    nodes = _build_nodes(cohort, form)
    updated_items = (cohort.answers.marking.items[row] for row in rows)
    items = {item.item_id: item for item in document.items}
    items |= {item.item_id: _build_item(item, nodes[item.item_id]) for item in updated_items}
    return document.model_copy(update={"items": list(items.values())})


def _build_item(item: Item, nodes: dict[str, NodeParameters | None]) -> CalibratedItem:
    return CalibratedItem(**item.model_dump(exclude={"section"}), **nodes)


def _compute_outcome_rates(
    plan: Plan, cohort: Cohort, nodes: dict[str, dict[str, NodeParameters | None]]
) -> dict[str, dict[str, float]]:
    """Compute the `blank_rate` and `correct_rate` that replace missing nodes, by item id.

    They are rounded, so that a calibration does not record exact response counts.
    """
    rates: dict[str, dict[str, float]] = {}
    for item_index, item in enumerate(cohort.answers.marking.items):
        item_nodes = nodes.get(item.item_id, {})
        _, wrong_points, blank_points = item.get_points(plan.scheme.rules.points)
        is_modeled = bool(item_nodes.get("proficiency"))
        if is_modeled and (item_nodes.get("propensity") or wrong_points == blank_points):
            continue
        outcomes = cohort.answers.outcomes.select([item_index]).to_dense()[0]
        counts = np.bincount(outcomes, cohort.weights, minlength=CORRECT + 1)
        blank, wrong, correct = counts[[BLANK, WRONG, CORRECT]].tolist()
        rates[item.item_id] = {"blank_rate": round(blank / (blank + wrong or 1), _RATE_DECIMALS)}
        if not is_modeled:
            correct_rate = correct / (blank + wrong + correct or 1)
            rates[item.item_id]["correct_rate"] = round(correct_rate, _RATE_DECIMALS)
    return rates


def _build_nodes(cohort: Cohort, form: FormFit) -> dict[str, dict[str, NodeParameters | None]]:
    """Build the node documents of `form`, by item id and trait."""
    traits = form.estimate.parameters.model.traits
    item_ids = cohort.answers.item_ids
    nodes: dict[str, dict[str, NodeParameters | None]] = {
        item_ids[row]: dict.fromkeys(traits) for row in form.item_indices
    }
    for (trait, item), (family, values) in form.estimate.parameters.to_nodes().items():
        row = form.item_indices[item]
        nodes[item_ids[row]][traits[trait]] = _build_node(
            family,
            values,
            categories=cohort.categories[row],
            errors=form.errors,
            node_index=(trait, item),
        ).model_copy(update=form.precision_fields[trait, item])
    return nodes


def _build_node(
    family: Family,
    values: Floats,
    *,
    categories: Categories | None,
    errors: StandardErrors,
    node_index: tuple[int, int],
) -> NodeParameters:
    """Build one node's document. `node_index` is (trait index, item index)."""
    # A slope of 0 is stored as 1e-9, so that b = −d/a is defined and preserves the intercept d.
    a = float(values[SLOPE]) if abs(values[SLOPE]) > 1e-9 else 1e-9
    steps = (-values[family.intercepts] / a).tolist()
    node = NodeParameters(
        a=a,
        b=sum(steps) / len(steps),
        c=0 if family.asymptote_index is None else values[family.asymptote_index],
        a_se=to_finite(errors.slope[node_index]),
        b_se=to_finite(errors.difficulty[node_index]),
        c_se=to_finite(errors.lower_asymptote[node_index]),
    )
    if not categories:
        return node
    step_fields = {
        "b_steps": steps,
        "b_steps_se": [to_finite(error) for error in errors.steps[node_index][: family.steps]],
        "step_credits": list(categories.minimums),
        "category_credits": list(categories.means),
    }
    return node.model_copy(update=step_fields)


def _compute_correlation(forms: list[FormFit]) -> float | None:
    """Compute the traits' correlation, averaged over the examinees of unlinked forms."""
    two_trait_forms = [form for form in forms if form.estimate.parameters.measured.sum() == 2]
    if not two_trait_forms:
        return None
    correlations = [form.estimate.parameters.population.correlation for form in two_trait_forms]
    mean = np.average(correlations, weights=[form.examinee_count for form in two_trait_forms])
    return float(np.clip(mean, -MAX_CORRELATION, MAX_CORRELATION))


def _build_distributions(form: FormFit, group: int) -> dict[str, TraitDistribution]:
    parameters = form.estimate.parameters
    return {
        name: TraitDistribution(
            mean=parameters.populations[group].mean[trait],
            sd=parameters.populations[group].sd[trait],
            mean_se=to_finite(form.errors.mean[group, trait]),
            sd_se=to_finite(form.errors.sd[group, trait]),
        )
        for trait, name in enumerate(parameters.model.traits)
    }


def _build_groups(cohort: Cohort, form: FormFit) -> dict[str, GroupPopulation]:
    correlations = np.clip(
        [population.correlation for population in form.estimate.parameters.populations],
        -MAX_CORRELATION,
        MAX_CORRELATION,
    )
    return {
        name: GroupPopulation(
            correlation=correlations[group] or None, **_build_distributions(form, group)
        )
        for group, name in enumerate(cohort.groups.names if cohort.groups else ())
    }


def _build_prior(section: SectionPlan, form: FormFit) -> Population | None:
    """Return the base scale's prior for each trait that anchor items link to that scale."""
    if not section.link:
        return None
    base = section.link.reference.base_population
    anchored = zip(
        form.estimate.parameters.model.traits, form.estimate.constraints.anchored, strict=True
    )
    return Population(**{name: getattr(base, name) for name, linked in anchored if linked})
