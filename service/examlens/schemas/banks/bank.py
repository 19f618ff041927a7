"""An item bank, its scale and its versions."""

from datetime import datetime
from typing import Literal, Self

from pydantic import model_validator

from examlens.core.documents import Document, Name, Reason
from examlens.exams.scheme import Rules
from examlens.schemas.calibration import GridSettings, Population
from examlens.schemas.job_settings import EstimatorName, ModelName, RatedModel
from examlens.schemas.release_rules import ReleaseRules
from examlens.schemas.results.raters import RaterCalibration
from examlens.schemas.scales import BasisOrigin, Scale

ChangeKind = Literal["creation", "sitting", "import", "edit"]


class BankSection(Document):
    """One scale of a bank. Every item belongs to one section."""

    model: ModelName
    """The item response model that the parameters belong to."""
    rated_model: RatedModel = "gpcm"
    """The model of the items with partial credit."""
    population: Population
    """The base population, which is the prior of every `eap` score."""
    correlation: float | None = None
    """The correlation of propensity and proficiency in the base population."""
    examinee_count: int | None = None
    """The number of examinees who set the scale, if it is known."""
    estimator: EstimatorName = "eap"
    """The estimator of a frozen job and of live scoring."""
    grid: GridSettings | None = None
    """The quadrature points for proficiency, in a frozen job and in live scoring."""
    propensity_grid: GridSettings | None = None
    """The quadrature points for propensity."""
    scale: Scale | None = None
    """The reporting scale."""
    basis_origin: BasisOrigin = "explicit"
    """What set `scale.basis`."""
    raters: RaterCalibration | None = None
    """The model of the items that raters score. A bank outlives a panel, so it names no rater."""


class BankScale(ReleaseRules):
    """What all versions of a bank share. Its rules depend only on proficiency or scale scores."""

    sections: dict[str, BankSection]
    """The scale of each section, by the section's name."""
    rules: Rules
    """The default points of the items, and how live scoring reads marks."""


class Bank(BankScale):
    """Items whose parameters stay on one scale across sittings."""

    id: str
    """The bank's id."""
    name: str
    """The bank's name."""
    project: str | None
    """The project of the job or calibration that started the bank, or else of the API key."""
    created_at: datetime
    """When the bank was created."""
    version: int
    """The number of the current version, from 1."""
    calibration_id: str
    """The id of the calibration that is the current version."""
    item_count: int
    """The number of items, of any status."""
    sitting_count: int
    """The number of sittings that have been added, including one that started the bank."""


class BankVersion(Document):
    """One immutable state of a bank, and the change that produced it."""

    bank_id: str
    """The bank's id."""
    version: int
    """The version's number, from 1."""
    calibration_id: str
    """The id of the calibration that is this version."""
    created_at: datetime
    """When the version was stored."""
    kind: ChangeKind
    """The kind of change."""
    job_id: str | None = None
    """The id of the job that was added. The job may have been deleted since."""
    added_count: int
    """The number of items that are new in this version."""
    changed_count: int
    """The number of existing items that this version changes."""
    drifted_items: list[str] = []
    """The ids of the items that drifted in the sitting."""
    revised_items: list[str] = []
    """The ids of the items that have a new item version, because their key or text changed."""


class BankRequest(Document):
    """A request for a bank. Give one of `job_id`, `calibration_id` and `model`."""

    name: Name
    """The bank's name."""
    job_id: Name | None = None
    """The id of the job whose scale and items start the bank."""
    calibration_id: Name | None = None
    """The id of the calibration whose scale and items start the bank."""
    model: ModelName | None = None
    """The model of an empty bank with one section, into which parameters are then imported."""
    population: Population | None = None
    """Required with `model`: the examinees' mean and SD in the metric of the parameters."""
    rated_model: RatedModel = "gpcm"
    """With `model`: the model of the items with partial credit."""
    scale: Scale | None = None
    """With `model`: the reporting scale."""
    rules: Rules = Rules()
    """With `model`: the default points of the items, and how live scoring reads marks."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if sum(map(bool, (self.job_id, self.calibration_id, self.model))) != 1:
            raise ValueError("give exactly one of `job_id`, `calibration_id` and `model`")
        if self.model:
            stated_fields = self.population.proficiency.model_fields_set if self.population else ()
            if not {"mean", "sd"}.issubset(stated_fields):
                raise ValueError(
                    "`model` needs `population.proficiency` with the `mean` and `sd` of the "
                    "examinees, in the metric of the parameters"
                )
        elif self.population or self.scale or self.rules != Rules() or self.rated_model != "gpcm":
            raise ValueError("`population`, `rated_model`, `scale` and `rules` need `model`")
        return self


class BankUpdateRequest(Document):
    """A request to add a sitting to a bank."""

    job_id: Name
    """The id of a job that was equated to the bank, or scored with one of its versions."""
    reason: Reason | None = None
    """The reason for the change, which is kept in the audit trail."""
