"""Computes fitted response curves from item reports."""

from collections.abc import Sequence

from examlens.analysis.calibration.documents import build_parameters
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.models.definitions import OUTCOMES, WRONG
from examlens.psychometrics.models.response_curves import compute_response_curves
from examlens.schemas.calibration import CalibratedItem, SectionCalibration
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.summary import SectionSummary


def compute_fitted_curves(
    section: SectionSummary, items: Sequence[ItemReport], theta: Floats
) -> dict[str, dict[str, Floats]]:
    """Compute the probabilities at `theta`, by item id and label. Items need a proficiency node.

    The labels are correct, and with two traits wrong and blank; for a rated item, "0", "1", ….
    """
    calibration = SectionCalibration.model_validate(
        {
            **section.model_dump(include={"model", "rated_model", "correlation", "population"}),
            "items": [
                CalibratedItem(
                    item_id=item.item_id,
                    propensity=item.parameters.propensity,
                    proficiency=item.parameters.proficiency,
                )
                for item in items
                if item.parameters
            ],
        }
    )
    parameters = build_parameters(calibration, [item.item_id for item in items])
    curves = compute_response_curves(parameters, len(parameters.model.nodes) - 1, theta)
    labels = ("correct", "wrong", "blank") if len(parameters.model.nodes) == 2 else ("correct",)
    curves_by_item = {}
    for item_index, item in enumerate(calibration.items):
        if categories := item.get_categories():
            responses_by_label = {
                str(category): WRONG + category for category in range(len(categories.means))
            }
        else:
            responses_by_label = {label: OUTCOMES[label] for label in labels}
            if len(labels) > 1 and not item.propensity and not items[item_index].counts.wrong:
                # The propensity node was omitted as constant, and here every outcome was blank.
                responses_by_label |= {
                    "wrong": responses_by_label["blank"],
                    "blank": responses_by_label["wrong"],
                }
        curves_by_item[item.item_id] = {
            label: curves[response, item_index] for label, response in responses_by_label.items()
        }
    return curves_by_item
