"""Writes the exams in docs/three-exams.md and docs/serial-exam.md into this directory."""

import csv
from pathlib import Path

import numpy as np

LETTERS = np.array(list("ABCD"))
EXAMINEE_COUNT = 300
rng = np.random.default_rng(7)


def write_csv(exam, name, rows):
    (directory := Path(__file__).parent / exam).mkdir(exist_ok=True)
    with (directory / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def write_responses(exam, columns, name="responses", missing_id=None):
    ids = [f"{number + 1:03}" for number in range(EXAMINEE_COUNT)]
    rows = (row for row in zip(ids, *columns.values(), strict=True) if row[0] != missing_id)
    write_csv(exam, name, [["id", *columns], *rows])


def get_key(number):
    return "ABCD"[number * 3 % 4]


def draw_choices(ability, number, blanks=0.0):
    is_correct = rng.logistic(size=EXAMINEE_COUNT) < 1.4 * (ability - np.sin(number))
    marks = LETTERS[(number * 3 + ~is_correct * rng.integers(1, 4, EXAMINEE_COUNT)) % 4]
    return np.where(~is_correct & (rng.random(EXAMINEE_COUNT) < blanks), ".", marks)


def draw_ratings(ability, max_score):
    return (
        (max_score / 2 + max_score / 5 * (ability + rng.normal(0, 0.8, EXAMINEE_COUNT)))
        .round()
        .clip(0, max_score)
        .astype(int)
    )


def write_entrance_exam():
    ability, spanish = rng.normal(size=EXAMINEE_COUNT), rng.random(EXAMINEE_COUNT) < 0.4
    columns = {"course": rng.choice(["law", "medicine"], EXAMINEE_COUNT)}
    items = [["item_id", "section", "key", "max_score"]]
    for section, size, is_present in (
        ("Maths", 10, True),
        ("English", 5, ~spanish),
        ("Spanish", 5, spanish),
    ):
        for number in range(size):
            columns[f"{section[0]}{number + 1}"] = np.where(
                is_present, draw_choices(ability, number, 0.5), ""
            )
            items.append([f"{section[0]}{number + 1}", section, get_key(number), ""])
    write_csv("entrance", "items", [*items, ["essay", "Essay", "", 10]])
    write_responses("entrance", columns | {"essay": draw_ratings(ability, 10)})


def write_school_leaving_exam(exam, first, mean):
    """Version Y prints the questions, and their choices, backwards."""
    ability, is_y = rng.normal(mean, 1, EXAMINEE_COUNT), np.arange(EXAMINEE_COUNT) % 2 == 1
    numbers = range(first, first + 10)
    marks = [draw_choices(ability, number) for number in numbers]
    backwards = [
        LETTERS[3 - np.searchsorted(LETTERS, item_marks)] for item_marks in reversed(marks)
    ]
    printed = [
        *np.where(is_y, backwards, marks),
        draw_ratings(ability, 4),
        draw_ratings(ability, 4),
    ]
    names, tasks = [f"q{number}" for number in numbers], [f"task{first}", f"task{first + 1}"]
    items = [[name, get_key(number), ""] for name, number in zip(names, numbers, strict=True)]
    write_csv(
        exam,
        "items",
        [["item_id", "key", "max_score"], *items, *([value, "", 4] for value in tasks)],
    )
    booklets = [["booklet", "position", "item_id", "choices"]]
    for booklet, order, shuffle in (("X", names, "ABCD"), ("Y", names[::-1], "DCBA")):
        booklets += [
            [booklet, n, value, shuffle * (value in names)]
            for n, value in enumerate([*order, *tasks], 1)
        ]
    write_csv(exam, "booklets", booklets)
    columns = {
        "school": rng.choice(["north", "south"], EXAMINEE_COUNT),
        "booklet": np.where(is_y, "Y", "X"),
    }
    write_responses(
        exam,
        columns | {"answers": ["".join(map(str, value)) for value in zip(*printed, strict=True)]},
    )


def write_licensing_exam():
    ability = rng.normal(0.5, 1, EXAMINEE_COUNT)
    items = [
        [f"q{n}", get_key(n), str(n > 20).lower(), ("law", "safety")[n % 2]] for n in range(1, 25)
    ]
    write_csv("licensing", "items", [["item_id", "key", "pretest", "topics"], *items])
    write_responses("licensing", {f"q{n}": draw_choices(ability, n) for n in range(1, 25)})


def write_serial_exam():
    """True/false stages. Examinee 007 misses stage 2, and 300 leaves after it."""
    ability, is_female = rng.normal(size=EXAMINEE_COUNT), np.arange(EXAMINEE_COUNT) % 2 == 0
    threshold = rng.normal(size=EXAMINEE_COUNT) + 0.6 * is_female - 1.8
    numbers = range(1, 31)
    write_csv("serial", "items", [["item_id", "key"], *([f"q{n}", "TF"[n % 2]] for n in numbers)])
    for stage, missing_id in ((1, None), (2, "007"), (3, "300")):
        columns = {"sex": np.where(is_female, "F", "M")}
        for number in numbers:
            certainty = 1.4 * (ability - np.sin(number + stage)) + rng.normal(size=EXAMINEE_COUNT)
            is_correct = rng.random(EXAMINEE_COUNT) < 0.5 + 0.5 / (1 + np.exp(-certainty))
            marks = np.where(is_correct == (number % 2 == 0), "T", "F")
            columns[f"q{number}"] = np.where(certainty < threshold, ".", marks)
        write_responses("serial", columns, f"stage{stage}", missing_id)


write_entrance_exam()
write_school_leaving_exam("school-leaving", 1, 0)
write_school_leaving_exam("school-leaving-next-year", 5, 0.4)
write_licensing_exam()
write_serial_exam()
