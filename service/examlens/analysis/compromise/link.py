"""Measures how far flagged groups move an equated section's link, and can exclude them from it."""

from dataclasses import replace

import numpy as np

from examlens.analysis.compromise.screening import (
    AttributeGroups,
    SectionScreening,
    get_settings,
    screen_section,
)
from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.section.model import SectionModel, fit_section_model
from examlens.analysis.section.section_data import ReachedAnswers, SectionData
from examlens.core.errors import InputError
from examlens.core.progress import Progress
from examlens.psychometrics.data.arrays import Integers
from examlens.schemas.results.summary import Caution

MAX_LINK_SHIFT = 0.01  # in SDs of the cohort


class _MaskedData(SectionData):
    """Treats `item_ids` as not presented to the examinees at `examinee_indices`."""

    def __init__(self, data: SectionData, item_ids: set[str], examinee_indices: Integers) -> None:
        super().__init__(data.exam, data.plan, data.section)
        self._item_ids, self._examinee_indices = item_ids, examinee_indices

    def _drop_not_reached(self, answers: SectionAnswers) -> ReachedAnswers:
        answers, end_count = super()._drop_not_reached(answers)
        rows = [row for row, item_id in enumerate(answers.item_ids) if item_id in self._item_ids]
        marks = answers.marks.clear_block(rows, self._examinee_indices)
        outcomes = answers.outcomes.clear_block(rows, self._examinee_indices)
        return ReachedAnswers(replace(answers, marks=marks, outcomes=outcomes), end_count)


def protect_link(data: SectionData, model: SectionModel, progress: Progress) -> SectionModel:
    """Refit `model` without the flagged groups' answers to the anchors.

    With `exclude_flagged`, return the refitted model. Otherwise return `model`, with a blocking
    warning if the two differ by more than `MAX_LINK_SHIFT`.
    """
    settings = get_settings(data.plan)
    groups = AttributeGroups.from_attribute(data.exam, settings.attribute)
    initial = screening = screen_section(data, model.calibration, model.summary.equating, groups)
    refitted, excluded_names, excluded_ids = model, set[str](), set[str]()
    excluded_mask = np.zeros(len(groups.indices), dtype=bool)
    # The refitted parameters can flag a further group, so repeat until there is none.
    while names := {entry.group for entry in screening.groups if entry.flagged} - excluded_names:
        excluded_names |= names
        excluded_ids |= _select_suspect_anchors(data, screening)
        is_excluded = [name in excluded_names for name in groups.names]
        excluded_mask = np.append(is_excluded, False)[groups.indices]
        masked_data = _MaskedData(data, excluded_ids, np.flatnonzero(excluded_mask))
        try:
            refitted = fit_section_model(masked_data, progress) or model
        except InputError as error:
            if settings.exclude_flagged:
                raise
            message = f"The section cannot be equated without the flagged groups: {error}"
            return _mark_compromised(model, message)
        screening = screen_section(data, refitted.calibration, refitted.summary.equating, groups)
    if not excluded_names:
        return model
    differences = (initial.proficiency - screening.proficiency)[~excluded_mask]
    shift = np.nanmean(differences) / refitted.calibration.population.proficiency.sd
    subject = f"The groups flagged by `compromise` ({len(excluded_names):,})"
    if settings.exclude_flagged:
        message = (
            f"{subject} were excluded from the link, which changed the other examinees' "
            f"proficiency by {-shift:+.3f} SD. Their own scores include all their answers."
        )
        return _add_warning(refitted, Caution(code="groups_excluded_from_link", message=message))
    if abs(shift) <= MAX_LINK_SHIFT:
        return model
    message = (
        f"{subject} move the link, and with it the other examinees' proficiency, by "
        f"{shift:+.3f} SD. Run the job again with `compromise.exclude_flagged` set to true."
    )
    return _mark_compromised(model, message)


def _select_suspect_anchors(data: SectionData, screening: SectionScreening) -> set[str]:
    """Select the reused anchors, or only the listed ones if no other item sets the scale."""
    assert data.section.link is not None
    item_ids = set(screening.reused_ids)
    if item_ids.issuperset(data.scale_answers.item_ids):
        item_ids = {item_id for entry in screening.groups for item_id in entry.item_ids}
    return item_ids.intersection(data.section.link.anchors)


def _mark_compromised(model: SectionModel, message: str) -> SectionModel:
    """Add the warning, and record it in the calibration, which outlives the job."""
    assert model.calibration.link is not None
    link = model.calibration.link.model_copy(update={"is_compromised": True})
    calibration = model.calibration.model_copy(update={"link": link})
    model = model.model_copy(update={"calibration": calibration})
    return _add_warning(model, Caution(code="compromised_link", message=message))


def _add_warning(model: SectionModel, warning: Caution) -> SectionModel:
    summary = model.summary.model_copy(update={"warnings": [*model.summary.warnings, warning]})
    return model.model_copy(update={"summary": summary})
