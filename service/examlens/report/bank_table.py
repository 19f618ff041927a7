"""A bank's items as a table that can be imported again."""

from collections.abc import Iterable

import polars as pl

from examlens.report.exports.tables import render_spreadsheet_csv
from examlens.schemas.banks.items import BankItem

_ITEM_FIELDS = (
    *("item_id", "section", "status", "type", "key", "max_score", "min_score", "tolerance"),
    *("points_correct", "points_wrong", "points_blank", "blank_rate", "exposure"),
    *("sitting_count", "pending_confirmations"),
)
_NODE_FIELDS = ("a", "b", "c", "a_se", "b_se", "c_se", "examinee_count")
_COLUMNS = (
    *_ITEM_FIELDS,
    *("item_version", "topics", *_NODE_FIELDS),
    *("model", "b_steps", "propensity_a", "propensity_b"),
)


def render_bank_csv(items: Iterable[BankItem]) -> bytes:
    rows = [_build_row(item) for item in items]
    names = dict.fromkeys([*_COLUMNS, *(name for row in rows for name in row)])
    columns = [pl.Series(name, [row.get(name) for row in rows], strict=False) for name in names]
    return render_spreadsheet_csv(pl.DataFrame(columns), header=True)


def _build_row(item: BankItem) -> dict[str, object]:
    row: dict[str, object] = {field: getattr(item, field) for field in _ITEM_FIELDS}
    row |= {"item_version": item.version, "topics": "|".join(item.topics) or None}
    if node := item.proficiency:
        row |= {field: getattr(node, field) for field in _NODE_FIELDS}
        if node.b_steps:
            row |= {"model": item.rated_model, "b_steps": "|".join(map(repr, node.b_steps))}
            row |= {
                f"step{number}_credit": credit
                for number, credit in enumerate(node.step_credits or (), 1)
            }
    if node := item.propensity:
        row |= {"propensity_a": node.a, "propensity_b": node.b}
    return row | {
        f"attribute_{name}" if name in _COLUMNS else name: value
        for name, value in item.attributes.items()
    }
