"""Requests that import or edit a bank's items."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from examlens.core.documents import NO_NUL, Document, Name, Reason
from examlens.core.limits import MAX_ATTRIBUTES, MAX_CELL_LENGTH, MAX_POOL_ITEMS
from examlens.exams.scheme import ItemType, PointValue, Tolerance, find_duplicates
from examlens.schemas.calibration import Credit, ItemStatus, NodeParameters, Population

AttributeValue = Annotated[str, StringConstraints(max_length=MAX_CELL_LENGTH, pattern=NO_NUL)]


class ItemFields(Document):
    """The fields of a bank's item to set. A field that is left out keeps its value."""

    status: ItemStatus = "active"
    """The item's status. A new item without parameters is `pretest` by default."""
    attributes: Annotated[dict[Name, AttributeValue | None], Field(max_length=MAX_ATTRIBUTES)] = {}
    """The attributes to set. Null removes one. A changed `text` starts a new item version."""
    type: ItemType | None = None
    """The kind of answer that the item takes."""
    key: Annotated[str, StringConstraints(max_length=200)] | None = None
    """The correct answer. A changed key starts a new item version."""
    max_score: float | None = None
    """The highest mark of a rated item."""
    tolerance: Tolerance | None = None
    """For a `numeric` item, how far a correct answer may be from the key."""
    topics: list[Name] = []
    """The content areas that the item belongs to."""
    points_correct: PointValue | None = None
    """The points for a correct answer, overriding the bank's."""
    points_wrong: PointValue | None = None
    """The points for a wrong answer, overriding the bank's."""
    points_blank: PointValue | None = None
    """The points for a blank, overriding the bank's."""
    exposure: Annotated[float, Field(ge=0)] = 0
    """The number of examinees to whom the item has been presented."""
    proficiency: NodeParameters | None = None
    """The parameters on proficiency, which replace the pooled ones."""
    propensity: NodeParameters | None = None
    """The parameters on propensity, which replace the pooled ones."""
    blank_rate: Credit | None = None
    """The proportion of blanks among the responses without credit, if no node models it."""
    new_version: bool = False
    """Whether the item was edited. A new item version has no parameters, unless they are given."""


class ItemPatch(ItemFields):
    """A change to one item of a bank."""

    reason: Reason | None = None
    """The reason for the change, which is kept in the audit trail."""


class ImportedItem(ItemFields):
    """An item to add to a bank, or to change if the bank has its id."""

    item_id: Name
    """The item's id."""
    section: Name | None = None
    """The item's section. It is required for a new item if the bank has several."""


class ImportSettings(Document):
    population: Population | None = None
    """The mean and SD of the bank's base population in the metric of the imported parameters,
    which are then converted to the bank's. By default, they are already on the bank's scale."""
    reason: Reason | None = None
    """The reason for the change, which is kept in the audit trail."""


class ItemImport(ImportSettings):
    """Items to add to a bank, or to change."""

    items: Annotated[list[ImportedItem], Field(min_length=1, max_length=MAX_POOL_ITEMS)]
    """The items."""

    @model_validator(mode="after")
    def _check_item_ids(self) -> Self:
        if duplicates := find_duplicates(item.item_id for item in self.items):
            raise ValueError(f"duplicate item id '{duplicates[0]}'")
        return self
