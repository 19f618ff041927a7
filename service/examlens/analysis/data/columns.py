"""The names of the columns in tables of scores."""

from collections.abc import Iterable, Mapping, Sequence

from examlens.analysis.data.scores import COUNTS, IMPORT, PROBABILITY_ABOVE_PREFIX, RAW_CUT, TOPIC
from examlens.schemas.results.examinees import SectionScore, Tally

EXAM_COLUMNS = ["examinee_id", "absent", *Tally.model_fields]
_SECTION_FIELDS = [
    name for name in SectionScore.model_fields if name not in ("absent", "cuts", RAW_CUT)
]


def get_section_columns(section: str, cut_scores: Sequence[float]) -> list[tuple[str, str]]:
    """Return (table column name, key in `Scores`) for each column of `section`."""
    cuts = [
        (f"{PROBABILITY_ABOVE_PREFIX}{cut:.10g}", f"{PROBABILITY_ABOVE_PREFIX}{cut_index}")
        for cut_index, cut in enumerate(cut_scores)
    ]
    columns = [*((name, name) for name in _SECTION_FIELDS), *dict(cuts).items()]
    return [(f"{section}_{suffix}", name) for suffix, name in columns]


def get_topic_column(topic: str) -> str:
    return f"topic_{topic}"


def get_rule_columns(
    sections: Iterable[str], topics: Iterable[str], imports: Iterable[str] = ()
) -> dict[str, tuple[str | None, str]]:
    """Map each column that a release rule can reference to its section (None for the whole exam)
    and its key in `Scores`."""
    common_fields = ("score", *COUNTS, "percentile")
    return {
        **{name: (None, name) for name in common_fields},
        **{get_topic_column(name): (None, TOPIC + name) for name in topics},
        **{name: (None, IMPORT + name) for name in imports},
        **{
            f"{section}_{name}": (section, name)
            for section in sections
            for name in (*common_fields, "scale_score", "proficiency")
        },
    }


def find_column_conflict(cuts: Mapping[str, Sequence[float]]) -> tuple[str, str, str] | None:
    """Return two sections that produce the same column name, and that name."""
    sections_by_column: dict[str, str] = {}
    for section, cut_scores in cuts.items():
        for column, _ in get_section_columns(section, cut_scores):
            if sections_by_column.setdefault(column, section) != section:
                return sections_by_column[column], section, column
    return None
