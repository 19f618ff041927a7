"""Following any of a fault's `options` gives the expected scores, or a different fault.

To cover a new fault, add a `Case` to `CASES`. The last two tests fail until there is one.
"""

import ast
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import examlens
from examlens.core.errors import InputError
from examlens.exams.uploads.options import Options
from tests.support.exams import read_exam
from tests.support.exports import write_moodle_report
from tests.support.file_formats import to_xlsx
from tests.support.uploads import compute_scores, write_sav

KEYS = "item_id,key\nq1,A\nq2,B\n"
BOOKLETS = "booklet,position,item_id\nx,1,q1\nx,2,q2\ny,1,q2\ny,2,q1\n"
RATINGS = "examinee_id,item_id,rater_id,score\na,essay,R1,3\nb,essay,R1,1\n"
PENALTY = {"points": {"wrong": -1}}
LONG = {"layout": "long"}
MOODLE_COLUMNS = "Grade/2.00,Q. 1 /1.00,Q. 2 /1.00"
MOODLE = write_moodle_report(MOODLE_COLUMNS, "2.00,1.00,1.00", "1.00,0.00,1.00")
DEFAULT_POINTS = {"points": {"correct": 1, "wrong": 0, "blank": 0}}
OTHER_FAULT = None  # instead of scores: the suggestion leads to a different fault


@dataclass
class Case:
    files: list  # responses, and optionally items, booklets and ratings
    # Each suggestion of the first fault, in order, with the scores that it leads to.
    outcomes: list[tuple[dict, list | None]]
    options: dict = field(default_factory=dict)


def build_csv(header, rows):
    return "".join(f"{line}\n" for line in (header, *rows))


def build_item_header(item_count):
    return ",".join(["id", *(f"q{index}" for index in range(item_count))])


def build_items(keys):
    return build_csv("item_id,key", (f"q{index},{key}" for index, key in enumerate(keys)))


CASES = {
    "undeclared mark on a keyed item": Case(
        ["id,q1,q2\na,A,B\nb,A,X\n", KEYS],
        [
            ({"codes": {"blank": ["X"]}}, [2, 1]),
            ({"codes": {"not_presented": ["X"]}}, [2, 1]),
            ({"codes": {"wrong": ["X"]}}, [2, 0]),
            ({"codes": {"correct": ["X"]}}, [2, 2]),
            ({"choices": ["A", "B", "X"]}, [2, 0]),
            ({"skip_rows": [3]}, [2]),
        ],
        PENALTY,
    ),
    "undeclared mark beside declared codes": Case(
        ["id,q1,sex\na,1,f\nb,9,f\n"],
        [
            ({"codes": {"blank": ["9", "F"]}}, [1, 0]),
            ({"codes": {"blank": ["9"], "not_presented": ["F"]}}, [1, 0]),
            ({"codes": {"blank": ["9"], "wrong": ["F"]}}, [1, 0]),
            ({"codes": {"blank": ["9"], "correct": ["F"]}}, OTHER_FAULT),
            ({"attribute_columns": ["sex"]}, [1, 0]),
        ],
        {"codes": {"blank": ["9"]}},
    ),
    "code in the ratings": Case(
        [None, None, None, f"{RATINGS}b,essay,R2,X\n"],
        [({"codes": {"blank": ["X"]}}, [3, 1]), ({"codes": {"not_presented": ["X"]}}, [3, 1])],
    ),
    "item in both the responses and the ratings": Case(
        ["id,q1,essay\na,1,1\nb,0,0\n", None, None, RATINGS],
        [({"ignore_columns": ["essay"]}, [4, 1])],
    ),
    "undeclared rating": Case(
        ["id,q1\na,3\nb,99\n", "item_id,max_score\nq1,4\n"],
        [({"codes": {"blank": ["99"]}}, [3, 0]), ({"codes": {"not_presented": ["99"]}}, [3, 0])],
    ),
    "too many distinct marks": Case(
        [build_csv("id,q1,note", (f"{index},1,n{index}" for index in range(1, 261)))],
        [({"attribute_columns": ["note"]}, [1] * 260)],
    ),
    "total row": Case(
        ["id,q1\nnote\na,1\nb,0\nTotal,1\n"],
        [({"skip_rows": [2, 5]}, [1, 0]), ({"keep_rows": [5]}, [1, 0, 1])],
        {"skip_rows": [2]},
    ),
    "summary row with the id NA": Case(
        ["id,q1,q2\na,1,1\nb,1,0\nNA,1,1\n"],
        [({"skip_rows": [4]}, [2, 1]), ({"keep_rows": [4]}, [2, 1, 2])],
    ),
    "summary row of NA cells": Case(
        [build_csv("id,q1,q2", [*(f"1{index},1,NA" for index in range(7)), "Mittel,NA,NA"])],
        [({"skip_rows": [9]}, [1] * 7), ({"keep_rows": [9]}, [1] * 7 + [0])],
        {"codes": {"blank": ["NA"]}},
    ),
    "ragged row": Case(["id,q1,q2\na,1,0\nb,1\nc,1,1\n"], [({"skip_rows": [3]}, [1, 2])]),
    "empty id": Case(["id,q1\na,1\n,0\n"], [({"skip_rows": [3]}, [1])]),
    "duplicate id": Case(
        ["who,q1\nann,1\nbob,0\ncy,0\nann,1\n"], [({"attribute_columns": ["who"]}, [1, 0, 0, 1])]
    ),
    "several id columns": Case(
        ["nr,code,q1,q2\n1,x7,A,B\n2,y8,A,A\n3,z9,B,A\n", KEYS],
        [
            ({"id_column": "nr"}, [2, 1, 0]),
            ({"id_column": "code"}, [2, 1, 0]),
            ({"attribute_columns": ["nr", "code"]}, [2, 1, 0]),
        ],
    ),
    "unknown id column": Case(
        ["code,q1,q2\nx7,A,B\n", KEYS], [({"id_column": "code"}, [2])], {"id_column": "nr"}
    ),
    "ids truncated to 15 digits": Case(
        [build_csv("id,q1", (f"12345678901234{index}000,1" for index in range(5)))],
        [({"id_column": "id"}, [1] * 5)],
    ),
    "two spellings of an id": Case(
        ["id,item,mark\n007,q1,1\n7,q1,0\n"], [({"id_column": "id"}, [1, 0])], LONG
    ),
    "duplicate column": Case(["0,1,1\n1,0,0\n"], [({"header": False}, [2, 1])]),
    "marks as the header": Case(["s1,1,0\ns2,0,1\ns3,1,1\n"], [({"header": False}, [1, 1, 2])]),
    "no header beside items": Case(
        ["s1,A,B\ns2,A,A\ns3,B,A\n", KEYS], [({"header": False}, [2, 1, 0])]
    ),
    "item missing from the items file": Case(
        ["id,q1,q2,q3\na,A,B,A\nb,A,A,B\n", KEYS],
        [({"attribute_columns": ["q3"]}, [2, 1]), ({"ignore_columns": ["q3"]}, [2, 1])],
    ),
    "attribute among the items": Case(
        ["id,male,q1,q2,q3,q4\na,1,1,1,0,0\nb,0,1,0,0,0\n"],
        [({"attribute_columns": ["male"]}, [2, 1]), ({"ignore_columns": ["male"]}, [2, 1])],
    ),
    "long layout": Case(
        ["id,item,resp,rt\n1,i_1,1,5.7\n1,i_2,1,6.3\n2,i_1,0,2.5\n2,i_2,1,1.9\n"],
        [({"layout": "long", "item_column": "item"}, [2, 1])],
    ),
    "unnamed answers column": Case(
        ["id,item,pick,room\na,q1,A,x\na,q2,B,x\n", KEYS],
        [({"answers_column": "pick"}, [2]), ({"answers_column": "room"}, OTHER_FAULT)],
        LONG,
    ),
    "unknown item in a long file": Case(
        ["id,item,mark\na,q1,A\na,sum,A\n", KEYS], [({"skip_rows": [3]}, [1])], LONG
    ),
    "attribute that varies in a long file": Case(
        ["id,item,mark,sex\na,q1,1,f\na,q2,1,m\n"], [({"ignore_columns": ["sex"]}, [2])], LONG
    ),
    "answer strings": Case(
        ["id,name,sheet\n1,Ann,ABCDA\n2,Bo,AB.DD\n", build_items("ABCDA")],
        [({"layout": "string", "answers_column": "sheet"}, [5, 3])],
    ),
    "answer strings without an items file": Case(
        ["id,sheet\n1,00001\n2,01101\n3,11111\n4,10110\n5,10000\n"],
        [({"layout": "string", "answers_column": "sheet"}, [1, 3, 5, 3, 1])],
    ),
    "items or positions": Case(
        ["id,booklet,q1,q2\na,y,A,B\n", KEYS, BOOKLETS],
        [({"answers_by": "position"}, [0]), ({"answers_by": "item"}, [2])],
    ),
    "positions that fit better as items": Case(
        [
            "id,booklet,1,2\na,y,A,B\n",
            KEYS.replace("q", ""),
            BOOKLETS.replace("q", ""),
        ],
        [({"answers_by": "item"}, [2]), ({"answers_by": "position"}, [0])],
    ),
    "booklet_column without booklets": Case(
        ["id,q1,q2\na,A,B\n", KEYS], [({"booklet_column": None}, [2])], {"booklet_column": "form"}
    ),
    "unknown encoding": Case(
        ["id,q1\nZoë,1\n".encode("cp1252")],
        [({"encoding": name}, [1]) for name in ("cp1252", "cp1250", "cp1251")],
    ),
    "categorical column in the items file": Case(
        [
            "id,q1,q2,q3,q4\na,A,B,A,A\n",
            "ItemID,Key,Inclusion\nq1,A,Y\nq2,B,Y\nq3,A,P\nq4,B,N\n",
        ],
        [({"ignore_columns": ["Inclusion"]}, [3])],
    ),
    "unknown item type": Case(
        ["id,q1\na,A\n", "item_id,key,Type\nq1,A,mc\n"], [({"ignore_columns": ["Type"]}, [1])]
    ),
    "positive penalty": Case(
        ["id,q1,q2\na,A,A\n", "item_id,key,points_wrong\nq1,A,0.5\nq2,B,0.5\n"],
        [({"points": {"wrong": 0.5}}, [1.5])],
    ),
    "keys that nobody marked": Case(
        [build_csv("id,q0,q1", (f"{index},1,2" for index in range(1, 31))), build_items("13")],
        [({"choices": ["1", "2", "3"]}, [1] * 30)],
    ),
    "choice that is never a key": Case(
        [
            build_csv(build_item_header(12), ["a," + "1,2," * 5 + "1,3", "b" + ",1,2" * 6]),
            build_items("12" * 6),
        ],
        [
            ({"codes": {"blank": ["3"]}}, [11, 12]),
            ({"codes": {"not_presented": ["3"]}}, [11, 12]),
            ({"choices": ["1", "2", "3"]}, [10, 12]),
        ],
        PENALTY,
    ),
    "variable-length tests": Case(
        [
            build_csv(
                build_item_header(10),
                (
                    f"{index + 1}" + ",1" * (index % 8 + 1) + "," * (9 - index % 8)
                    for index in range(24)
                ),
            )
        ],
        [
            ({"codes": {"not_presented": [""]}}, [*range(1, 9)] * 3),
            ({"codes": {"blank": [""]}}, [*range(1, 9)] * 3),
        ],
    ),
    "several worksheets": Case(
        [to_xlsx(A=[["id", "q"], ["1", "1"]], B=[["id", "q"], ["2", "0"]])],
        [({"sheet": ["A", "B"]}, [1, 0]), ({"sheet": "A"}, [1]), ({"sheet": "B"}, [0])],
    ),
    "worksheets with different columns": Case(
        [to_xlsx(A=[["id", "q"], ["1", "1"]], B=[["id", "r"], ["2", "0"]])],
        [({"sheet": "A"}, [1]), ({"sheet": "B"}, [0])],
        {"sheet": ["A", "B"]},
    ),
    "empty worksheet": Case(
        [to_xlsx(A=[["id", "q"], ["1", "1"]], B=[])],
        [({"sheet": ["A"]}, [1])],
        {"sheet": ["A", "B"]},
    ),
    "booklet column without a booklets file": Case(
        ["id,Booklet,q1,q2\na,x,A,B\nb,y,B,A\n", KEYS],
        [({"attribute_columns": ["Booklet"]}, [2, 0])],
    ),
    "fixed-width booklet without a booklets file": Case(
        ["01xAB\n02yBA\n", KEYS],
        [({"attribute_columns": ["booklet"]}, [2, 0])],
        {"fixed_width": {"id": [1, 2], "booklet": [3, 3], "answers": [4, 5]}},
    ),
    "key row": Case(["ID,Q1,Q2\nKEY,A,B\n11,A,B\n12,A,A\n"], [({"key_row": 2}, [2, 1])]),
    "key row of digits": Case(["ID,Q1,Q2\n11,1,2\n12,1,1\nKey,1,2\n"], [({"key_row": 4}, [2, 1])]),
    "key row above the header": Case(
        ["Soluzione,A,B,A\nid,q1,q2,q3\n11,A,B,B\n12,B,A,A\n"], [({"key_row": 1}, [2, 1])]
    ),
    "key row in another language": Case(
        ["id,q1,q2\nClave,A,B\n11,A,B\n12,A,A\n13,B,A\n"], [({"key_row": 2}, [2, 1, 0])]
    ),
    "items as rows": Case(
        ["item,S1,S2,S3\nQ1,1,1,0\nQ2,1,0,0\n"],
        [({"transpose": True}, [2, 1, 0]), ({"id_column": "item"}, [2, 1])],
    ),
    "items as rows beside an items file": Case(
        [",ann,bob,cy\nq1,A,A,B\nq2,B,A,A\n", KEYS], [({"transpose": True}, [2, 1, 0])]
    ),
    "items as rows, or a long file": Case(
        [build_csv("item,person,score", (f"q{index},7,1" for index in range(15)))],
        [
            ({"transpose": True}, OTHER_FAULT),
            ({"layout": "long"}, [15]),
            ({"id_column": "item"}, OTHER_FAULT),
        ],
    ),
    "thousands separator in an answer": Case(
        ['id,q1\na,1000\nb,"1,000"\n', "item_id,type,key\nq1,numeric,1000\n"],
        [({"decimal_separator": "."}, [1, 1]), ({"decimal_separator": ","}, [1, 0])],
    ),
    "point as a thousands separator": Case(
        ["id,q1\na,1000\nb,1.000\n", "item_id,type,key\nq1,numeric,1000\n"],
        [({"decimal_separator": "."}, [1, 0]), ({"decimal_separator": ","}, [1, 1])],
    ),
    "thousands separator in a key": Case(
        ["id,q1\na,2500\nb,2.5\n", 'item_id,type,key\nq1,numeric,"2,500"\n'],
        [({"decimal_separator": "."}, [1, 0]), ({"decimal_separator": ","}, [0, 1])],
    ),
    "SPSS missing value": Case(
        [write_sav({"q1": [1, 3], "q2": [2, 2]}, {"q1": [3]}), "item_id,key\nq1,1\nq2,2\n"],
        [({"codes": {"blank": ["3"]}}, [2, 1]), ({"codes": {"not_presented": ["3"]}}, [2, 1])],
        PENALTY,
    ),
    "SPSS missing value that is a choice of another item": Case(
        [write_sav({"q1": [1, 3], "q2": [2, 3]}, {"q1": [3]}), "item_id,key\nq1,1\nq2,2\n"],
        [
            ({"codes": {"blank": ["MISSING 3"]}}, [2, -1]),
            ({"codes": {"not_presented": ["MISSING 3"]}}, [2, -1]),
        ],
        PENALTY,
    ),
    "SPSS missing range within a rating scale": Case(
        [
            write_sav({"q1": [7, 9]}, {"q1": [{"lo": 8, "hi": 9}]}),
            "item_id,max_score\nq1,10\n",
        ],
        [
            ({"codes": {"blank": ["MISSING 9"]}}, [7, 0]),
            ({"codes": {"not_presented": ["MISSING 9"]}}, [7, 0]),
        ],
    ),
    "key row without keys": Case(
        ["id,q1\na,1\nnote,\n"], [({"key_row": None}, [1, 0])], {"key_row": 3}
    ),
    "item id in another encoding": Case(
        ["id,úč\na,A\n".encode("cp1250"), "item_id,key\núč,A\n"],
        [({"encoding": "cp1250"}, [1]), ({"encoding": "cp1251"}, OTHER_FAULT)],
    ),
    "unknown worksheet": Case(
        [to_xlsx(A=[["id", "q"], ["1", "1"]])], [({"sheet": "A"}, [1])], {"sheet": "B"}
    ),
    "empty key row": Case(["id,q1\na,1\n"], [({"key_row": None}, [1])], {"key_row": 9}),
    "key row that differs from the items file": Case(
        ["id,q1,q2\nKEY,B,B\na,A,B\n", KEYS],
        [({"key_row": None, "skip_rows": [2]}, [2])],
        {"key_row": 2},
    ),
    "misaligned fixed-width line": Case(
        ["01AB\n02\tA\n03AA\n", KEYS],
        [({"skip_rows": [2]}, [2, 1])],
        {"fixed_width": {"id": [1, 2], "answers": [3, 4]}},
    ),
    "export total that differs": Case(
        [write_moodle_report(MOODLE_COLUMNS, "1.50,0.00,1.00")],
        [({"totals": "source"}, [1.5]), ({"totals": "items"}, [1])],
    ),
    "export total beyond the limit": Case(
        [write_moodle_report(MOODLE_COLUMNS, "2000000,0.00,1.00")],
        [({"totals": "items"}, [1])],
        {"totals": "source"},
    ),
    "points that change an export's totals": Case(
        [MOODLE], [(DEFAULT_POINTS, [2, 1]), ({"totals": "items"}, [2, 0])], PENALTY
    ),
    "points that an export overrides": Case(
        [MOODLE],
        [(DEFAULT_POINTS, [2, 1]), ({"totals": "items"}, [8, 4])],
        {"points": {"correct": 4}},
    ),
    "question-like column of an export": Case(
        [write_moodle_report("Grade/1.00,Q. 1 /1.00,Q. 2", "1.00,1.00,0")],
        [({"ignore_columns": ["Q. 2"]}, [1])],
    ),
    "repeated attempts": Case(
        [MOODLE.replace(b"1@", b"0@")],
        [({"attempt": "first"}, [2]), ({"attempt": "last"}, [1]), ({"attempt": "best"}, [2])],
    ),
    "attempt without an id": Case(
        [MOODLE.replace(b"1@example.com", b"")], [({"skip_rows": [3]}, [2])]
    ),
    "table that resembles an export": Case(
        [
            "id,name,class,Total/2,Question 1,Question 2\n1,A,x,1,1,0\n",
            "item_id\nQuestion 1\nQuestion 2\n",
        ],
        [({"source": "plain"}, [1])],
    ),
    "source moodle for a table": Case(
        ["id,q1\na,1\n"], [({"source": None}, [1])], {"source": "moodle"}
    ),
    "unsupported export": Case(
        ["Roll No,Q 1 Options,Q 1 Key,Q 1 Marks\n7,A,A,1\n8,B,A,0\n"],
        [
            (
                {
                    "source": "plain",
                    "id_column": "Roll No",
                    "ignore_columns": ["Q 1 Options", "Q 1 Key"],
                },
                [1, 0],
            )
        ],
    ),
    "source qti for a table": Case(["id,q1\na,1\n"], [({"source": None}, [1])], {"source": "qti"}),
}


def get_faults(files, options):
    with pytest.raises(InputError) as raised:
        read_exam(*files, **options)
    return raised.value.faults


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_suggestion_gives_the_expected_scores_or_a_different_fault(case):
    fault = get_faults(case.files, case.options)[0]
    assert fault.options == [patch for patch, _ in case.outcomes], fault.message
    assert fault.option in Options.model_fields
    for patch, expected_scores in case.outcomes:
        options = case.options | patch
        if expected_scores is OTHER_FAULT:
            messages = [other.message for other in get_faults(case.files, options)]
            assert fault.message not in messages, patch
        else:
            assert compute_scores(read_exam(*case.files, **options)) == expected_scores, patch


def iter_suggestion_sites(node):
    """Yield the line number and the literal option names of each suggestion under `node`.

    A suggestion is a call of `suggest_*`, or a dict of options that is not a model's `update`.
    """
    match node:
        case ast.keyword(arg="update") | ast.Assign(targets=[ast.Name(id="update")]):
            if isinstance(node.value, ast.Dict):
                for value in node.value.values:
                    yield from iter_suggestion_sites(value)
                return
        case ast.Call(func=ast.Name(id="suggest_codes")):
            yield node.lineno, {"codes"}
        case ast.Call(func=ast.Name(id="suggest_values"), args=[option, *_]):
            yield node.lineno, {option.value} if isinstance(option, ast.Constant) else set()
        case ast.Dict(keys=keys) if keys and all(isinstance(key, ast.Constant) for key in keys):
            if (names := {key.value for key in keys}) <= Options.model_fields.keys():
                yield node.lineno, names
    for child in ast.iter_child_nodes(node):
        yield from iter_suggestion_sites(child)


@pytest.fixture(scope="module")
def suggestion_sites():
    """(path, line number, option names, whether it is a module constant) of each suggestion."""
    package = Path(examlens.__file__).parent
    return [
        (str(path), line_number, names, not isinstance(statement, ast.FunctionDef | ast.ClassDef))
        for path in (*package.glob("ingest/**/*.py"), *package.glob("exams/**/*.py"))
        for statement in ast.parse(path.read_text()).body
        for line_number, names in iter_suggestion_sites(statement)
    ]


def test_the_cases_cover_every_option_that_a_fault_can_suggest(suggestion_sites):
    covered = {name for case in CASES.values() for patch, _ in case.outcomes for name in patch}
    suggested = {name for _, _, names, _ in suggestion_sites for name in names}
    # `keep_rows` is suggested through a variable, so the scan does not find its name.
    assert suggested | {"keep_rows"} == covered


def test_the_cases_execute_every_line_that_makes_a_suggestion(suggestion_sites):
    monitoring, tool_id, executed_lines = sys.monitoring, 4, set()

    def record_line(code, line_number):
        executed_lines.add((code.co_filename, line_number))
        return monitoring.DISABLE

    monitoring.use_tool_id(tool_id, __name__)
    monitoring.register_callback(tool_id, monitoring.events.LINE, record_line)
    monitoring.set_events(tool_id, monitoring.events.LINE)
    try:
        for case in CASES.values():
            get_faults(case.files, case.options)
    finally:
        monitoring.free_tool_id(tool_id)
    expected_lines = {
        (path, line_number)
        for path, line_number, _, is_constant in suggestion_sites
        if not is_constant
    }
    assert sorted(expected_lines - executed_lines) == []
