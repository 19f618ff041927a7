"""Item parameters as examlens and other programs export them."""

import io

import pytest
from openpyxl import Workbook

from examlens.analysis.assembly.pool_file import read_pool
from examlens.core.errors import InputError
from examlens.core.limits import Limits
from examlens.ingest.item_files.parameters_file import ParameterOptions


def read_text(text, **options):
    return read_pool(io.BytesIO(text.encode()), ParameterOptions(**options), Limits())


@pytest.mark.parametrize(
    "text",
    [
        "item_id,a,b,c\nq1,2,-0.5,0.2\nq2,1,0,",
        "Item ID;Slope;Difficulty;Guessing\r\nq1;2;−0,5;0,2\r\nq2;1;0;0\r\n",
        '"","a1","d","g","u"\n"q1",2,1,0.2,1\n"q2",1,0,NA,1',
        '"","Gussng","Dffclt","Dscrmn"\n"q1",0.2,-0.5,2\n"q2",0,0,1',
        "item_id,discrimination,proficiency_a,proficiency_b,proficiency_c\nq1,.3,2,-.5,.2\nq2,.4,1,0,0",
        "Item pool 2027\n\nitem,a,b,c,difficulty\nq1,2,-0.5,0.2,easy\nq2,1,0,0,hard",
    ],
)
def test_dichotomous_layouts_give_the_same_parameters(text):
    pool = read_text(text)
    rows = [(i.item_id, i.proficiency.a, i.proficiency.b, i.proficiency.c) for i in pool.items]
    assert (pool.model, rows) == ("3pl", [("q1", 2, -0.5, 0.2), ("q2", 1, 0, 0)])


@pytest.mark.parametrize(
    ("text", "rated_model"),
    [
        ("item_id,a,b_steps\nq1,2,-1|0.5", "gpcm"),
        ("item_id,a,b1,b2,b3\nq1,2,-1,0.5,NA", "gpcm"),
        ("item_id,a,b,tau1,tau2\nq1,2,-0.25,-0.75,0.75", "gpcm"),
        ("item_id,a1,d0,d1,d2\nq1,2,0,2,1", "gpcm"),
        ("item_id,model,a1,d1,d2\nq1,graded,2,2,-1", "grm"),
    ],
)
def test_step_layouts_give_the_same_parameters(text, rated_model):
    (item,) = read_text(text).items
    assert (item.proficiency.b_steps, item.max_score, item.rated_model) == (
        [-1, 0.5],
        2,
        rated_model,
    )


def test_slope_defaults_to_one_and_takes_the_scaling_constant():
    assert read_text("item,measure\nq1,0.4").items[0].proficiency.a == 1
    assert read_text("item,a,b\nq1,2,0.4", scaling_constant=1.7).items[0].proficiency.a == 3.4


def test_other_columns_become_fields_and_attributes():
    pool = read_text(
        "id,a,b,key,points,Type,status,exposure,n,topics,Content Area\n"
        'q1,1,0,b,2,MC,Field test,3,"1,200",x|y,Algebra\n'
        "q2,,,c,,MC,,,,,\n"
    )
    first, second = pool.items
    assert (first.key, first.points_correct, first.status, first.exposure) == ("B", 2, "pretest", 3)
    assert (first.proficiency.examinee_count, first.topics) == (1200, ["x", "y"])
    assert first.attributes == {"Type": "MC", "Content Area": "Algebra"}
    assert second.proficiency is None


def test_propensity_columns_select_a_model_with_two_traits():
    header = "item_id,a,b,propensity_a,propensity_b"
    assert read_text(f"{header}\nq1,1,0,2,1").model == "propensity"
    assert read_text(f"{header},model\nq1,1,0,2,1,omission").model == "omission"


def test_workbook_is_read():
    workbook, file = Workbook(), io.BytesIO()
    for row in (["item_id", "a", "b"], [101, 1.25, -0.5]):
        workbook.active.append(row)
    workbook.save(file)
    (item,) = read_pool(file, ParameterOptions(), Limits()).items
    assert (item.item_id, item.proficiency.a, item.proficiency.b) == ("101", 1.25, -0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item_id,a,b\nq1,1,hard", "row 2, column b: `b` must be a number"),
        ("item_id,a,b\nq1,,0", "row 2, column a: .* no slope"),
        ("item_id,a,b\nq1,1,", "row 2, column b: .* no difficulty"),
        ("item_id,a,b\nq1,1,0\nq1,1,0", "row 3, column item_id"),
        ("item_id,a,b,g\nq1,1,0,20", "row 2, column g: .* 0.99"),
        ("item_id,a,b,d\nq1,1,0,0.9", "upper asymptote"),
        ("item_id,a1,a2,d\nq1,1,0.5,0", "multidimensional"),
        ("item_id,a1,d1,d2\nq1,1,1,-1", "intercepts need"),
        ("item_id,a,b,d1,d2\nq1,1,0,1,-1", "differ in the sign"),
        ("item_id,a,b1,b2,b3\nq1,1,0,,1", "no gap"),
        ("item_id,model,a,b_steps\nq1,grm,1,1|0", "must rise"),
        ("item_id,b,status\nq1,0,leaked", "row 2, column status"),
        ("item_id,key\nq1,A", "no item has parameters"),
        ("item_id,b,B\nq1,0,1", "two columns have this name"),
    ],
)
def test_ambiguous_or_invalid_file_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)
