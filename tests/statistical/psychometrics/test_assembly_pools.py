"""Assembly on the example pools and blueprints of the R package TestDesign."""

import json
from itertools import combinations

import polars as pl
import pytest

import examlens
from tests.support.exams import get_shared_path
from tests.support.simulation.assembly import NO_TIME_LIMIT


def assemble_example(name, request_name="request.json", **fields):
    items_path = get_shared_path(f"data/assembly_{name}/items.csv")
    request = json.loads((items_path.parent / request_name).read_text())
    result = examlens.assemble(items_path, request | NO_TIME_LIMIT | fields).summary
    return pl.read_csv(items_path, infer_schema=False), request, result


def build_filter(attribute, condition):
    if isinstance(condition, list):
        return pl.col(attribute).is_in(condition)
    return pl.col(attribute).cast(float) >= condition["min"]


# The iteration counts are under those that the default time limit plans.
@pytest.mark.parametrize(
    ("name", "max_iterations", "max_deviation"), [("science", 30, 0.002), ("reading", 300, 0.009)]
)
def test_forms_meet_the_blueprint_and_the_targets(name, max_iterations, max_deviation):
    items, request, result = assemble_example(name, max_iterations=max_iterations)
    assert result.stop_reason == "work_limit"
    assert len(result.forms) == request["form_count"]
    assert all(set(a.item_ids).isdisjoint(b.item_ids) for a, b in combinations(result.forms, 2))
    for form in result.forms:
        information = {point.proficiency: point.information for point in form.curves}
        for target in request["targets"]:
            assert abs(information[target["proficiency"]] - target["information"]) <= max_deviation
        form_items = items.filter(pl.col("item_id").is_in(form.item_ids))
        assert form_items.height == request["item_count"]
        values = {constraint.name: constraint.value for constraint in form.constraints}
        for row in request["constraints"]:
            count = form_items.filter(build_filter(*entry) for entry in row["where"].items()).height
            assert row["min"] <= count == values[row["name"]] <= row["max"]
        if sets := request.get("sets"):
            sizes = form_items["passage"].value_counts()["count"]
            assert len(sizes) == sets["count"]
            assert sizes.is_between(sets["min_items"], sets["max_items"]).all()


def test_infeasible_blueprint_names_its_conflict():
    *_, result = assemble_example("science", "request_infeasible.json")
    assert result.conflict.constraints == ["C7", "C18", "C19"]
    assert result.conflict.is_minimal
    # Each of the 4 forms needs an item of these objectives outside standard 3, and the pool has 1.
    assert result.conflict.missing_item_count == 3
