"""Check forms against the request itself, item by item.

This shares nothing with the search or with the blueprint that it solves, other than the functions
that read an attribute. So a defect in either cannot release a form that breaks a constraint.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from examlens.analysis.assembly.attributes import (
    MISSING_VALUES,
    AttributeReaders,
    normalize_value,
    parse_number,
)
from examlens.schemas.assembly import (
    AssemblyRequest,
    ConstraintValue,
    ItemPool,
    PoolItem,
    Range,
    SetRules,
)

_TOLERANCE = 1e-5  # for sums of fractional points

type Form = Sequence[PoolItem]
type Measurement = tuple[str, float | None, float | None, float]  # name, min, max and value


class FormCheckError(Exception):
    """A form breaks the request. For forms from the search, this is a defect in examlens."""


def _is_within(value: float, lower: float | None, upper: float | None) -> bool:
    return (lower is None or value >= lower) and (upper is None or value <= upper)


class FormChecker:
    def __init__(self, pool: ItemPool, request: AssemblyRequest, readers: AttributeReaders) -> None:
        self._pool, self._request, self._readers = pool, request, readers

    def check_forms(self, forms: Sequence[Form]) -> list[list[ConstraintValue]]:
        """Each form's value on each constraint. Raises `FormCheckError` if one is not met."""
        if len(forms) != self._request.form_count:
            raise FormCheckError(f"{len(forms)} forms, expected {self._request.form_count}")
        results = []
        for index, form in enumerate(forms):
            self._check_eligibility(form)
            others = [*forms[:index], *forms[index + 1 :]]
            values = []
            for name, lower, upper, value in self._measure_form(form, others):
                if value < (lower or 0) - _TOLERANCE or (
                    upper is not None and value > upper + _TOLERANCE
                ):
                    raise FormCheckError(
                        f"form {index + 1} has {value:g} on '{name}', expected {lower} to {upper}"
                    )
                values.append(
                    ConstraintValue(name=name, min=lower, max=upper, value=round(value, 9))
                )
            results.append(values)
        return results

    def _check_eligibility(self, form: Form) -> None:
        if len({item.item_id for item in form}) < len(form):
            raise FormCheckError("a form has an item twice")
        for item in form:
            is_usable = item.status == "active" and not item.pretest
            is_usable |= self._request.allow_pretest and item.status in ("active", "pretest")
            if not is_usable or item.annulled or not (item.proficiency and item.proficiency.a > 0):
                raise FormCheckError(f"item '{item.item_id}' is ineligible")

    def _measure_form(self, form: Form, others: Sequence[Form]) -> Iterator[Measurement]:
        request, item_ids = self._request, {item.item_id for item in form}

        def count_shared(listed_ids: Sequence[str]) -> int:
            return len(item_ids.intersection(listed_ids))

        yield "item_count", request.item_count, request.item_count, len(form)
        for name, row in zip(request.get_constraint_names(), request.constraints, strict=True):
            matches = list(form)
            for attribute, condition in row.where.items():
                matches = self._filter_items(matches, attribute, condition)
            points = sum(item.get_points(self._pool.points)[0] for item in matches)
            yield name, row.min, row.max, points if row.measure == "points" else len(matches)
        if request.enemies:
            yield "enemies", None, 1, max(map(count_shared, request.enemies))
        if request.all_or_none:
            split_count = sum(0 < count_shared(ids) < len(ids) for ids in request.all_or_none)
            yield "all_or_none", None, 0, split_count
        if request.include:
            yield "include", len(request.include), None, count_shared(request.include)
        if request.exclude:
            yield "exclude", None, 0, count_shared(request.exclude)
        if request.match_item_ids:
            yield (
                "match_item_ids",
                None,
                request.overlap_limit,
                count_shared(request.match_item_ids),
            )
        if others:
            overlaps = (count_shared([item.item_id for item in other]) for other in others)
            yield "max_overlap", None, request.overlap_limit, max(overlaps)
        if request.max_exposure is not None:
            yield "max_exposure", None, request.max_exposure, max(item.exposure for item in form)
        if request.anchor_count:
            yield "anchor_count", request.anchor_count, None, sum(map(self._is_anchor, form))
        if request.sets:
            yield from self._measure_sets(request.sets, form, others)

    def _filter_items(
        self, items: Form, attribute: str, condition: list[str] | Range
    ) -> list[PoolItem]:
        read_values = self._readers.get_reader(attribute, attribute)
        if not isinstance(condition, Range):
            accepted_values = set(map(normalize_value, condition))
            return [item for item in items if accepted_values.intersection(read_values(item))]
        return [
            item
            for item in items
            if any(
                _is_within(parse_number(value, item, attribute), condition.min, condition.max)
                for value in read_values(item)
            )
        ]

    def _is_anchor(self, item: PoolItem) -> bool:
        node, request, checks = item.proficiency, self._request, []
        if node and node.examinee_count is not None:
            checks.append(node.examinee_count >= request.anchor_min_examinee_count)
        if node and node.b_se is not None:
            checks.append(node.b_se <= request.anchor_max_se)
        return bool(checks) and all(checks) and item.status == "active" and not item.pretest

    def _measure_sets(
        self, rules: SetRules, form: Form, others: Sequence[Form]
    ) -> Iterator[Measurement]:
        read_values = self._readers.get_reader(rules.attribute, "sets.attribute")

        def count_by_set(items: Form) -> Counter[str]:
            values = (value for item in items for value in set(read_values(item)))
            return Counter(value for value in values if value not in MISSING_VALUES)

        sizes = count_by_set(form)
        yield "sets.count", rules.count_range.min, rules.count_range.max, len(sizes)
        if sizes:
            yield "sets.min_items", rules.min_items, None, min(sizes.values())
            yield "sets.max_items", None, rules.max_items, max(sizes.values())
        if others:
            shared = sizes.keys() & count_by_set([item for other in others for item in other])
            yield "sets.exclusive", None, 0 if rules.exclusive else None, len(shared)
