"""Explains a candidate's pass, grade and composites from their record."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from examlens.analysis.data.scores import RAW_CUT
from examlens.exams.marks import infer_fraction
from examlens.report.columns import RuleColumns
from examlens.report.templating import format_exact, format_number
from examlens.schemas.results.summary import Summary

Row = Mapping[str, Any]
_MODEL_FIELDS = ("scale_score", "proficiency")
_RULE_DECIMALS = 6  # the precision at which the rules compare `_MODEL_FIELDS`


@dataclass(frozen=True)
class Requirement:
    """One minimum of the pass rule, with formatted numbers."""

    label: str
    value: str
    minimum: str
    is_reached: bool | None  # None if undetermined


@dataclass(frozen=True)
class CompositeTerm:
    label: str
    weight: str
    value: str
    z_score: str | None  # None unless the composite is standardized


class DecisionExplainer:
    def __init__(self, summary: Summary) -> None:
        self._summary, self._settings = summary, summary.provenance.settings
        self._columns = RuleColumns(summary)

    def list_requirements(self, record: Row) -> list[Requirement]:
        rule = self._settings.pass_rule
        minimums = dict(rule.minimums) if rule else {}
        for section in rule.cuts if rule else ():
            # An absent candidate has no form, so the lowest raw cut is shown.
            raw_cut = record["sections"][section].get(RAW_CUT)
            raw_cuts = self._summary.sections[section].raw_cuts if raw_cut is None else [raw_cut]
            if raw_cuts:
                column = f"{section}_score"
                minimums[column] = max(raw_cuts[0], minimums.get(column, -math.inf))
        outcomes = {
            column: self._check_minimum(record, column, minimum)
            for column, minimum in minimums.items()
        }
        undetermined = [column for column, outcome in outcomes.items() if outcome is None]
        if len(undetermined) == 1 and False not in outcomes.values():
            outcomes[undetermined[0]] = record["passed"]  # this minimum alone decided the result
        return [
            Requirement(
                self._columns.get_label(column),
                self.format_value(record, column, [minimum]),
                format_rule_number(minimum),
                outcomes[column],
            )
            for column, minimum in minimums.items()
        ]

    def list_composite_terms(self, record: Row, name: str) -> list[CompositeTerm]:
        composite = self._summary.composites[name]  # unlike the settings', it has the norms
        terms = []
        for column, weight in composite.weights.items():
            value, norm = self._columns.get_value(record, column), composite.norms.get(column)
            z_score = None
            if norm and value is not None:
                z_score = format_exact((value - norm.mean) / (norm.sd or math.inf))
            label, text = self._columns.get_label(column), self.format_value(record, column)
            terms.append(CompositeTerm(label, format_rule_number(weight), text, z_score))
        return terms

    def format_value(self, record: Row, column: str, minimums: Iterable[float] = ()) -> str:
        """Format a value, with as many decimals as the comparison with `minimums` needs."""
        value = self._columns.get_value(record, column)
        if value is None:
            return "no score" if self._columns.is_in_record(column) else "not shown"
        section, field = self._columns.get_source(column)
        scale = self._summary.sections[section].scale if section else None
        is_unrounded = field == "proficiency" or (
            field == "scale_score" and scale is not None and scale.decimals is None
        )
        if is_unrounded and {minimum == round(minimum, 2) for minimum in minimums} == {True}:
            return format_number(round_down(value))
        return format_exact(value)

    def _check_minimum(self, record: Row, column: str, minimum: float) -> bool | None:
        value = self._columns.get_value(record, column)
        if value is None:
            is_undetermined = record["passed"] is None or not self._columns.is_in_record(column)
            return None if is_undetermined else False
        if self._columns.get_source(column)[1] in _MODEL_FIELDS:
            value = round(value, _RULE_DECIMALS)
        return value >= float(infer_fraction(minimum))


def round_down(value: float) -> float:
    """Round down to 2 decimals, so that a missed minimum never appears reached."""
    return math.floor(round(value * 100, _RULE_DECIMALS)) / 100


def format_rule_number(value: float) -> str:
    """Format a weight or minimum as the fraction that the rules read it as."""
    return format_exact(float(infer_fraction(value)))
