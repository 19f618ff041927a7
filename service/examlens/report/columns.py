"""The score columns that release rules reference: their labels, and their values in a record."""

from collections.abc import Mapping
from typing import Any

from examlens.analysis.data.columns import get_rule_columns
from examlens.analysis.data.scores import IMPORT, TOPIC
from examlens.schemas.results.summary import Summary

_FIELD_LABELS = {
    "score": "points",
    "correct": "correct answers",
    "wrong": "wrong answers",
    "blank": "blanks",
    "scale_score": "scale score",
}


class RuleColumns:
    def __init__(self, summary: Summary) -> None:
        self._settings, self._sections = summary.provenance.settings, summary.sections
        self._sources = get_rule_columns(summary.sections, summary.topics, self._settings.imports)
        self._has_multiple_sections = len(summary.sections) > 1

    def get_source(self, column: str) -> tuple[str | None, str | None]:
        """Return the section (None for the whole exam) and the field (None for a composite)."""
        return self._sources.get(column, (None, None))

    def get_label(self, column: str) -> str:
        """Return a plain label, such as "scale score in Maths" for `Maths_scale_score`."""
        section, field = self.get_source(column)
        if field is None:
            return f"combined score “{column}”"
        if field.startswith(IMPORT):
            return f"score in “{column}”"
        if field.startswith(TOPIC):
            return f"points in the topic {field.removeprefix(TOPIC)}"
        label = _FIELD_LABELS.get(field, field)
        if not self._has_multiple_sections:
            return label
        return f"{label} in {'the whole exam' if section is None else section}"

    def list_pass_minimums(self) -> list[tuple[str, list[float]]]:
        """List each column of the pass rule with its minimum, or with its range over the forms."""
        if not (rule := self._settings.pass_rule):
            return []
        ranges = [
            (f"{section}_score", sorted({raw_cuts[0], raw_cuts[-1]}))
            for section in rule.cuts
            if (raw_cuts := self._sections[section].raw_cuts)
        ]
        return [*((column, [minimum]) for column, minimum in rule.minimums.items()), *ranges]

    def is_in_record(self, column: str) -> bool:
        """Return False for `percentile` under a `ranking`, which replaces it in the record."""
        return not (column == "percentile" and self._settings.ranking)

    def get_value(self, record: Mapping[str, Any], column: str) -> float | None:
        """Return the value that the rules used, or None if the examinee has none."""
        section, field = self.get_source(column)
        value: float | None
        if field is None:
            value = record["composites"].get(column)
        elif field.startswith(IMPORT):
            value = record["imports"].get(column)
        elif field.startswith(TOPIC):
            value = record["topics"].get(field.removeprefix(TOPIC))
        else:
            scores = record if section is None else record["sections"][section]
            value = scores[field] if not scores["absent"] and self.is_in_record(column) else None
        return value
