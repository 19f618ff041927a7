"""The rules that turn scores into results. They reference scores by table column name."""

from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from examlens.core.documents import Document, Name
from examlens.core.limits import MAX_SECTIONS
from examlens.exams.marks import infer_fraction
from examlens.exams.scheme import find_duplicates
from examlens.psychometrics.data.arrays import Floats

MAX_ANNOUNCED_FORMS = 200  # that apply to one section of a job

Amount = Annotated[float, Field(ge=-1e9, le=1e9)]
Amounts = Annotated[dict[Name, Amount], Field(min_length=1, max_length=200)]


class Norm(Document):
    """The mean and standard deviation by which a column is standardized."""

    mean: Amount
    """The mean that is subtracted from the column. An erasure sets it to 0 if `sd` is 0."""
    sd: Annotated[float, Field(ge=0, le=1e9)]
    """The standard deviation that the column is divided by. If it is 0, everyone's z-score is 0."""


class Composite(Document):
    """A weighted sum of columns of the examinees' table, computed without rounding error."""

    weights: Amounts
    """The weight of each column, by a name such as `Maths_scale_score` or that of another
    composite."""
    standardize: bool = False
    """Whether each column is first turned into a z-score, with six decimals, among the examinees
    who have a value in it."""
    norms: Annotated[dict[Name, Norm], Field(max_length=200)] = {}
    """The mean and standard deviation to standardize each column by. The default is the cohort's
    own. A calibration keeps the norms that were used."""
    electives: Annotated[
        list[Annotated[list[Name], Field(min_length=2, max_length=50)]], Field(max_length=50)
    ] = []
    """Groups of the composite's columns, such as English and Spanish. Within a group, only the best
    column that the examinee took counts."""
    absent: Literal["null", "zero"] = "null"
    """What absence from a section does: `null` leaves the examinee without this composite, and
    `zero` counts the section as 0, before any standardizing."""
    decimals: Annotated[int, Field(ge=0, le=6)] | None = None
    """The number of decimals to round to, with halves away from zero. By default, the composite is
    not rounded."""

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        elective_columns = [column for group in self.electives for column in group]
        if find_duplicates(elective_columns) or not self.weights.keys() >= set(elective_columns):
            raise ValueError("each of the `electives` needs a weight, and can be in only one group")
        if self.norms and not (self.standardize and self.norms.keys() <= self.weights.keys()):
            raise ValueError("`norms` are for the columns of a composite with `standardize`")
        return self


class Grades(Document):
    """Grade boundaries. An examinee gets the highest grade whose minimum they reach, and no grade
    if they lack the score."""

    on: Name = "score"
    """The column of the examinees' table that the grades are based on."""
    minimums: Amounts
    """The lowest score that earns each grade, by the grade's name."""
    otherwise: Name | None = None
    """The grade of those who reach no minimum."""

    @model_validator(mode="after")
    def _validate_distinct_grades(self) -> Self:
        if (
            find_duplicates(map(infer_fraction, self.minimums.values()))
            or self.otherwise in self.minimums
        ):
            raise ValueError(
                "`minimums` must have distinct values, and must not include `otherwise`"
            )
        return self

    @property
    def names(self) -> list[str]:
        """The grade names, highest first."""
        ranked = sorted(self.minimums, key=self.minimums.__getitem__, reverse=True)
        return [*ranked, self.otherwise] if self.otherwise else ranked

    def find_indices(self, values: Floats) -> Floats:
        """Return each value's index in `names`, or NaN for no grade.

        Composites do not use this method, since they are compared as exact fractions.
        """
        unmet_count = sum(
            values < float(infer_fraction(minimum)) for minimum in self.minimums.values()
        )
        return np.where(
            np.isnan(values) | (unmet_count >= np.array(len(self.names))), np.nan, unmet_count
        )


class FormExpectation(Document):
    """What a candidate at a standard is expected to earn on a form, by the bank's parameters."""

    form_id: Name | None = None
    """The id of the announced form. It is null for the bank version that the job uses."""
    expected_points: Annotated[dict[Name, Amount | None], Field(max_length=5000)]
    """By item id. It is null if the key has changed, so that the job's estimate applies."""


class StandardCut(Document):
    """A standard as it applies to one section of a job."""

    proficiency: Annotated[float, Field(ge=-100, le=100)]
    """The cut on the proficiency scale."""
    forms: Annotated[list[FormExpectation], Field(max_length=MAX_ANNOUNCED_FORMS + 1)] = []
    """An examinee's raw cut follows the first form that has all of their scored items. If there is
    none, it follows the job's calibration."""


class PassRule(Document):
    """The minimums that an examinee must all reach to pass. Someone who was absent from a section
    reaches no minimum on it."""

    minimums: Annotated[dict[Name, Amount], Field(max_length=200)] = {}
    """The lowest passing value in each column, by the column's name."""
    standard: Name | None = None
    """The name of a standard in the job's bank. An examinee must reach its raw cut in each section
    that has this standard."""
    cuts: Annotated[dict[Name, StandardCut], Field(max_length=MAX_SECTIONS)] = {}
    """The standard by section. The service sets this from the bank when it accepts the job. Give it
    only for an analysis without a bank."""

    @model_validator(mode="after")
    def _check_has_requirement(self) -> Self:
        if not (self.minimums or self.standard):
            raise ValueError("give `minimums`, `standard` or both")
        if self.cuts and not self.standard:
            raise ValueError("`cuts` requires the name of the `standard`")
        return self


class Ranking(Document):
    """How the whole exam is ranked, higher numbers first."""

    by: Annotated[list[Name], Field(min_length=1, max_length=20)]
    """The columns to rank on. The first decides, and later ones break ties. An examinee who lacks
    the first has no rank, and one who lacks a later one loses that tie."""
    within: Name | None = None
    """An attribute, such as the course applied for, whose groups are each ranked separately."""


def expand_composites(columns: Iterable[str], composites: Mapping[str, Composite]) -> set[str]:
    """Return `columns` and every column that they depend on through `composites`."""
    visited, pending = set[str](), set(columns)
    while pending:
        visited.add(column := pending.pop())
        if column in composites:
            pending |= composites[column].weights.keys() - visited
    return visited


class ReleaseRules(Document):
    composites: Annotated[dict[Name, Composite], Field(max_length=50)] = {}
    """The weighted sums of scores to compute for each examinee, by the name to give each."""
    grades: Grades | None = None
    """The grade boundaries."""
    pass_rule: PassRule | None = None
    """The minimums that an examinee must reach to pass."""
    ranking: Ranking | None = None
    """How the whole exam is ranked. By default, it is ranked on `score`."""

    def get_release_rules(self) -> dict[str, object]:
        """Return the rules that are set, by field name."""
        return {name: rule for name in ReleaseRules.model_fields if (rule := getattr(self, name))}

    def get_standard_cut(self, section: str) -> StandardCut | None:
        return self.pass_rule.cuts.get(section) if self.pass_rule else None

    def get_grade_names(self, grade_indices: Floats) -> list[str | None]:
        """Return the grade name at each of `grade_indices`, with None for NaN or -1."""
        names = [*(self.grades.names if self.grades else ()), None]
        return [
            names[grade_index]
            for grade_index in np.nan_to_num(grade_indices, nan=-1).astype(int).tolist()
        ]

    def sort_composites(self) -> list[str]:
        """Return the composites' names in dependency order, or raise `CycleError`."""
        dependencies = {
            name: composite.weights.keys() & self.composites.keys()
            for name, composite in self.composites.items()
        }
        return list(TopologicalSorter(dependencies).static_order())

    def find_rule_inputs(self, field: str) -> set[str]:
        """Return the columns that the rule at `field` uses, directly or through composites."""
        columns = self.iter_referenced_columns()
        return expand_composites(
            (column for column, path in columns if path.startswith(f"{field}.")), self.composites
        )

    def iter_referenced_columns(self) -> Iterator[tuple[str, str]]:
        """Yield each column that a rule references, with the rule's field path."""
        for name, composite in self.composites.items():
            yield from ((column, f"composites.{name}.weights") for column in composite.weights)
        if self.grades:
            yield self.grades.on, "grades.on"
        if self.pass_rule:
            yield from ((column, "pass_rule.minimums") for column in self.pass_rule.minimums)
            for section in self.pass_rule.cuts:  # a raw cut needs the section's model
                yield f"{section}_score", "pass_rule.standard"
                yield f"{section}_proficiency", "pass_rule.standard"
        if self.ranking:
            yield from ((column, "ranking.by") for column in self.ranking.by)
