"""The changes that one sitting makes to a bank's items."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from examlens.analysis.banks.changes import ItemChange
from examlens.analysis.banks.nodes import NodePair
from examlens.analysis.banks.scale import POINT_FIELDS, complete_precision, convert_item
from examlens.analysis.banks.sitting import Sitting
from examlens.analysis.planning.references import is_rekeyed
from examlens.core.errors import ConflictError
from examlens.psychometrics.linking.equating import DRIFT_CRITICAL_Z, MIN_EXAMINEES_FOR_SD
from examlens.psychometrics.linking.pooling import NodePooler
from examlens.psychometrics.linking.trend import compute_trend_terms
from examlens.schemas.banks.bank import Bank
from examlens.schemas.banks.items import BankItem, HistoryEntry
from examlens.schemas.calibration import CalibratedItem, DriftTrend, NodeParameters
from examlens.schemas.results.summary import EquatingSummary

CONFIRMATION_COUNT = 2  # large sittings without drift, before a drifted item is an anchor again
_MIN_DRIFT_LOGITS = 0.15  # about the default `drift_threshold`, for an item that was not tested
_MAX_OUTLIER_COUNT, _MAX_OUTLIER_PROPORTION = 3, 0.25


def compute_sitting_changes(
    bank: Bank,
    items: Mapping[str, BankItem],
    sitting: Sitting,
    pinned_items: Mapping[str, BankItem],
) -> list[ItemChange]:
    """`items` are those of the sitting's items that the bank's current version has, and
    `pinned_items` those of the version that the job was equated to."""
    if sitting.is_frozen:  # its parameters are the bank's, so it adds only exposure
        return [
            ItemChange(_add_exposure(item, count), HistoryEntry(examinee_count=count, held=True))
            for item_id, item in items.items()
            if (count := sitting.presented_counts[item_id])
        ]
    return [
        change
        for name in sitting.calibration.sections
        for change in _SectionUpdate(bank, items, sitting, name, pinned_items).compute_changes()
    ]


def _add_exposure(item: BankItem, examinee_count: int) -> BankItem:
    update = {"exposure": item.exposure + examinee_count, "sitting_count": item.sitting_count + 1}
    return item.model_copy(update=update)


@dataclass(frozen=True)
class _NodeUpdate:
    node: NodeParameters | None
    weight: float = 0  # the sitting's; 1 if its estimate replaces the bank's
    drift: float | None = None
    drift_se: float | None = None
    drifted: bool = False


class _SectionUpdate:
    def __init__(
        self,
        bank: Bank,
        items: Mapping[str, BankItem],
        sitting: Sitting,
        name: str,
        pinned_items: Mapping[str, BankItem],
    ) -> None:
        self._bank, self._items, self._sitting, self._name = bank, items, sitting, name
        self._pinned_items = pinned_items
        self._section = sitting.calibration.sections[name]
        self._time = bank.sitting_count + 1
        equating = sitting.summary.sections[name].equating
        if not equating:
            raise ConflictError(f"Section '{name}' of the job is not equated to the bank.")
        self._equating: EquatingSummary = equating
        self._anchors = {(anchor.item_id, anchor.trait): anchor for anchor in equating.anchors}
        # Drift of many anchors at once is a property of the form, such as the items' positions.
        tested_count = sum(anchor.trait == "proficiency" for anchor in equating.anchors)
        self._is_form_effect = _exceeds_outlier_limit(len(equating.drifted_items), tested_count)
        self._bank_section = self._find_bank_section()

    def _find_bank_section(self) -> str:
        """Return the section of the anchors, which must still be the same items in the bank."""
        sections = set()
        for source in self._section.items:
            anchor = self._anchors.get((source.item_id, "proficiency"))
            if anchor and anchor.held and (item := self._items.get(source.item_id)):
                is_revised = is_rekeyed(source, item) or self._is_outdated(source, item)
                if item.status == "compromised" or is_revised or not item.proficiency:
                    raise ConflictError(
                        f"The job fixed the anchor '{item.item_id}', which the bank has as "
                        "compromised or in another item version. Equate again, without that anchor."
                    )
                sections.add(item.section)
        if len(sections) != 1:
            raise ConflictError(
                f"The anchors of section '{self._name}' are not in one section of the bank."
            )
        return sections.pop()

    def _is_outdated(self, source: CalibratedItem, item: BankItem) -> bool:
        """Test whether `source` predates a version that `item` got after the job's submission."""
        pinned = self._pinned_items.get(source.item_id)
        if not pinned or pinned.version == item.version:
            return False
        has_new_key = is_rekeyed(source, pinned) and not is_rekeyed(source, item)
        return not has_new_key

    def compute_changes(self) -> list[ItemChange]:
        changes = list(self._iter_changes())
        self._check_same_items(changes)
        return changes

    def _check_same_items(self, changes: list[ItemChange]) -> None:
        """If the job listed its anchors, the other shared ids may name different items."""
        anchors = self._sitting.summary.provenance.settings.anchors
        if not (anchors and anchors.item_ids):
            return
        is_mismatched = {
            previous.item_id: change.observation.drifted or change.item.version > previous.version
            for change in changes
            if (previous := self._items.get(change.item.item_id))
            and previous.proficiency
            and previous.status != "compromised"
            and previous.item_id not in anchors.item_ids
        }
        mismatched_ids = [item_id for item_id in is_mismatched if is_mismatched[item_id]]
        if _exceeds_outlier_limit(len(mismatched_ids), len(is_mismatched)):
            raise ConflictError(
                f"Besides its anchors, section '{self._name}' shares {len(is_mismatched)} item ids "
                f"with the bank, and {len(mismatched_ids)} of them, such as '{mismatched_ids[0]}', "
                "have another key or difficulty, so the ids appear to name different items. Upload "
                "the sitting with ids that are unique across forms, or omit `anchors.item_ids`."
            )

    def _iter_changes(self) -> Iterator[ItemChange]:
        for source in self._section.items:
            previous = self._items.get(source.item_id)
            count = self._sitting.presented_counts.get(source.item_id, 0)
            if not count or (source.annulled and not previous):
                continue
            if previous and previous.section != self._bank_section:
                raise ConflictError(
                    f"Item '{source.item_id}' is in section '{previous.section}' of the bank, but "
                    f"the job estimated it on the scale of section '{self._bank_section}'."
                )
            if previous and (source.annulled or self._is_outdated(source, previous)):
                change = ItemChange(previous)
            elif previous and not is_rekeyed(source, previous):
                change = self._pool_item(previous, source, count)
            else:
                change = ItemChange(self._start_version(previous, source))
            observation = change.observation.model_copy(update={"examinee_count": count})
            yield ItemChange(_add_exposure(change.item, count), observation)

    def _convert_item(self, source: CalibratedItem) -> BankItem:
        """Convert `source`, without a propensity node that is not on the bank's scale."""
        section, points = self._section, self._sitting.calibration.rules.points
        item = convert_item(
            source, self._bank_section, section.rated_model, points, self._bank.rules.points
        )
        update: dict[str, object] = {
            "proficiency": complete_precision(source.proficiency, section),
            "propensity": complete_precision(source.propensity, section),
            "trend": DriftTrend.create_at(self._time),
        }
        if source.propensity and not self._equating.propensity_linked:
            counts = self._sitting.reports[source.item_id].counts
            blank_rate = round(counts.blank / (counts.blank + counts.wrong or 1), 2)
            update |= {"propensity": None, "blank_rate": blank_rate}
        return item.model_copy(update=update)

    def _start_version(self, previous: BankItem | None, source: CalibratedItem) -> BankItem:
        item = self._convert_item(source)
        if not previous:
            return item
        update = previous.model_dump(include={"attributes", "exposure", "sitting_count"}) | {
            "version": previous.version + 1,
            "topics": item.topics or previous.topics,
            "status": _merge_status(previous, item),
        }
        return item.model_copy(update=update)

    def _pool_item(self, previous: BankItem, source: CalibratedItem, count: int) -> ItemChange:
        latest = self._convert_item(source)
        proficiency = self._pool_node(previous, source, latest.proficiency, "proficiency")
        propensity = self._pool_node(previous, source, latest.propensity, "propensity")
        pending_count = previous.pending_confirmations
        if proficiency.drifted:
            pending_count = CONFIRMATION_COUNT
        elif count >= MIN_EXAMINEES_FOR_SD and proficiency.drift is not None:
            pending_count = max(pending_count - 1, 0)
        update: dict[str, object] = {
            "proficiency": proficiency.node,
            "propensity": propensity.node,
            "status": _merge_status(previous, latest),
            "topics": previous.topics or latest.topics,
            "pending_confirmations": pending_count,
            "trend": self._extend_trend(previous.trend, proficiency),
        }
        if proficiency.weight >= 0.5 or not proficiency.node:
            update |= latest.model_dump(include={"blank_rate", "correct_rate"})
        if latest.status == "active":
            update |= {field: getattr(latest, field) for field in POINT_FIELDS}
        if not previous.kind:  # imported without a key
            update |= latest.model_dump(include={"type", "key", "max_score", "tolerance"})
        anchor = self._anchors.get((source.item_id, "proficiency"))
        observation = HistoryEntry(
            held=bool(anchor and anchor.held),
            drift=proficiency.drift,
            drift_se=proficiency.drift_se,
            drifted=proficiency.drifted,
        )
        return ItemChange(previous.model_copy(update=update), observation)

    def _pool_node(
        self,
        previous: BankItem,
        source: CalibratedItem,
        latest_node: NodeParameters | None,
        trait: str,
    ) -> _NodeUpdate:
        """`latest_node` is the sitting's node as the bank would store it."""
        bank_node: NodeParameters | None = getattr(previous, trait)
        anchor = self._anchors.get((source.item_id, trait))
        if not latest_node:
            return _NodeUpdate(bank_node, drifted=bool(anchor and anchor.drifted))
        if not bank_node:
            return _NodeUpdate(latest_node, weight=1)
        model, is_held = self._section.engine_model, bool(anchor and anchor.held)
        family = previous.get_family(model, trait)
        if family != source.get_family(model, trait) or not _match_categories(previous, source):
            is_larger = (latest_node.examinee_count or 0) > (bank_node.examinee_count or np.inf)
            return _NodeUpdate(latest_node, weight=1) if is_larger else _NodeUpdate(bank_node)
        sitting_node: NodeParameters = getattr(source, trait)
        link = sitting_node.sitting or sitting_node
        pair = NodePair(
            NodePooler(family, model.common_slope),
            bank_node,
            sitting_node,
            self._bank.sections[self._bank_section].population,
            trait,
            is_held,
            sitting_link=(link.link_se or 0, link.link_scale_se or 0),
        )
        if anchor:
            drift, drift_se, drifted = anchor.drift, anchor.drift_se, anchor.drifted
        else:
            drift, drift_se = pair.estimate_drift()
            drifted = (
                abs(drift) > DRIFT_CRITICAL_Z * drift_se
                and abs(drift * bank_node.a) > _MIN_DRIFT_LOGITS
            )
        if not drifted or (anchor and self._is_form_effect):
            return _NodeUpdate(*pair.pool(), drift, drift_se, drifted)
        # The earlier estimates no longer apply, but a small sample cannot replace a large one.
        min_count = min(pair.estimate_bank_count() or np.inf, MIN_EXAMINEES_FOR_SD)
        if pair.sitting_count >= min_count and not is_held:
            return _NodeUpdate(latest_node, 1, drift, drift_se, drifted=True)
        return _NodeUpdate(bank_node, 0, drift, drift_se, drifted=True)

    def _extend_trend(self, trend: DriftTrend | None, update: _NodeUpdate) -> DriftTrend:
        if trend is None or update.weight == 1:
            return DriftTrend.create_at(self._time)
        lag = self._time - trend.mean_time
        score, information = compute_trend_terms(
            *np.array([[update.drift or 0], [update.drift_se or 0], [lag]])
        )
        mean_absolute_z = trend.mean_absolute_z
        if update.drift is not None and update.drift_se:
            absolute_z = abs(update.drift) / update.drift_se
            previous_z = absolute_z if mean_absolute_z is None else mean_absolute_z
            mean_absolute_z = previous_z + update.weight * (absolute_z - previous_z)
        return DriftTrend(
            mean_absolute_z=mean_absolute_z,
            first_time=trend.first_time,
            mean_time=trend.mean_time + update.weight * lag,
            score=trend.score + score[0],
            information=trend.information + information[0],
        )


def _exceeds_outlier_limit(outlier_count: int, item_count: int) -> bool:
    return outlier_count > max(_MAX_OUTLIER_COUNT, _MAX_OUTLIER_PROPORTION * item_count)


def _merge_status(previous: BankItem, latest: BankItem) -> str:
    """A pretest item becomes active once it is scored. Only an edit changes any other status."""
    return latest.status if previous.status == "pretest" else previous.status


def _match_categories(first: CalibratedItem, second: CalibratedItem) -> bool:
    first_categories, second_categories = first.get_categories(), second.get_categories()
    if not (first_categories and second_categories):
        return first_categories is second_categories
    return bool(np.allclose(first_categories.minimums, second_categories.minimums))
