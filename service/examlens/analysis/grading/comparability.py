"""Finds the results that compare points which examinees earned on different items."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from examlens.analysis.data.columns import get_rule_columns
from examlens.analysis.data.forms import has_several_forms
from examlens.analysis.data.scores import TOPIC
from examlens.analysis.planning.rule_checks import MODEL_FIELDS
from examlens.schemas.release_rules import ReleaseRules
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.summary import Caution, SectionSummary

# Examinees who choose among sections each miss at least one. A lower mean is absence.
_MIN_MEAN_MISSED_SECTIONS = 0.5


@dataclass(frozen=True)
class Administration:
    """How many examinees were administered each item and each section of an exam."""

    items: Sequence[ItemReport]
    sections: Mapping[str, SectionSummary]
    present_count: int

    def find_incomparable_columns(self, columns: Iterable[str]) -> list[str]:
        """Return those of `columns` that sum over items which differ between examinees."""
        scored = [item for item in self.items if not (item.annulled or item.pretest)]
        sources = get_rule_columns(self.sections, {name for it in scored for name in it.topics})
        incomparable = []
        for column in sorted(sources.keys() & set(columns)):
            section, field = sources[column]
            is_scaled_rank = (
                section and field == "percentile" and self.sections[section].ranked_on != "score"
            )
            if field in MODEL_FIELDS or is_scaled_rank:
                continue
            items = [
                item
                for item in scored
                if section in (None, item.section)
                and (not field.startswith(TOPIC) or field.removeprefix(TOPIC) in item.topics)
            ]
            if self._has_forms(items) or self._has_electives({item.section for item in items}):
                incomparable.append(column)
        return incomparable

    def _has_forms(self, items: Iterable[ItemReport]) -> bool:
        return any(
            has_several_forms(
                [item.counts.correct + item.counts.wrong + item.counts.blank],
                self.sections[item.section].examinee_count,
            )
            for item in items
        )

    def _has_electives(self, section_names: Collection[str]) -> bool:
        counts = [count for name in section_names if (count := self.sections[name].examinee_count)]
        missed_count = len(counts) * self.present_count - sum(counts)
        return len(counts) > 1 and missed_count >= _MIN_MEAN_MISSED_SECTIONS * self.present_count


def check_comparability(rules: ReleaseRules, administration: Administration) -> Iterator[Caution]:
    """Check the whole exam's ranks, composites, grades and passes."""
    # A standard has a raw cut for each form.
    columns = [
        name for name, path in rules.iter_referenced_columns() if path != "pass_rule.standard"
    ]
    if not rules.ranking:
        columns.append("score")
    if incomparable := administration.find_incomparable_columns(columns):
        message = (
            "Examinees were administered different items, and their ranks or decisions depend on "
            f"{', '.join(f'`{name}`' for name in incomparable)}, which favors those with more or "
            "easier items. Set `ranking` and the other rules on scale scores, or on a composite "
            "that lists its `electives`. If the exam's regulations compare such points, set "
            "`allow_different_items` to true."
        )
        yield Caution(code="different_items", message=message)
