"""Upload requests for simulated exams."""

import json

import numpy as np
from scipy.special import expit

from tests.support.file_formats import to_text

SECTIONS = {
    "Álgebra": [f"a{n}" for n in range(1, 9)],
    "Reading": [f"r{n}" for n in range(1, 7)],
    "Elective": [f"e{n}" for n in range(1, 5)],
}
ITEM_IDS = [item_id for item_ids in SECTIONS.values() for item_id in item_ids]
ERASED_ID, ERASED_ANSWER = "cand-0013", "Zanzibar"


def simulate_marks(item_ids, examinee_count, seed, *, mean=0.0, has_blanks=True):
    """Each examinee's marks by item id. A is correct on every item."""
    rng, shape = np.random.default_rng(seed), (examinee_count, len(item_ids))
    traits = rng.multivariate_normal([mean, 0], [[1, 0.5], [0.5, 1]], examinee_count)
    proficiency, propensity = traits.T[..., None]
    difficulty = np.sin(np.arange(len(item_ids)))
    is_correct = rng.random(shape) < expit(1.6 * (proficiency - difficulty))
    is_answered = (rng.random(shape) < expit(1.5 * propensity + 0.7)) | (not has_blanks)
    marks = np.where(is_correct, "A", np.where(is_answered, rng.choice(list("BCD"), shape), "."))
    return [dict(zip(item_ids, row, strict=True)) for row in marks.tolist()]


def build_booklet_exam(name, examinee_count, seed, mean=0.0):
    """a3 is miskeyed, r6 is annulled, every third sheet skips the elective, and 0005 is absent."""
    keys = {"a3": "B", "a5": "A|C=0.5", "r2": "A|D", "r4": "A|B=0.25"}
    items = [["item_id", "key", "section", "annulled", "points_correct", "points_wrong"]] + [
        [q, keys.get(q, "A"), section, q == "r6", 2 if q == "a5" else "", "-1/3" * (q == "r1")]
        for section, item_ids in SECTIONS.items()
        for q in item_ids
    ]
    # Each booklet also lacks an item of the other.
    orders = {"BLUE": ITEM_IDS[1:], "PINK": [q for q in reversed(ITEM_IDS) if q != "a2"]}
    booklets = [["booklet", "position", "item_id"]] + [
        [booklet, position, q]
        for booklet, order in orders.items()
        for position, q in enumerate(order, start=1)
    ]
    rows = [["id", "booklet", "school", "town", *range(1, len(ITEM_IDS))]]
    for number, marks in enumerate(simulate_marks(ITEM_IDS, examinee_count, seed, mean=mean), 1):
        empty_ids = ITEM_IDS if number == 5 else SECTIONS["Elective"] if number % 3 == 0 else []
        booklet = list(orders)[number % 2]
        answers = ["" if q in empty_ids else marks[q] for q in orders[booklet]]
        school, town = ["north", "south"][number // 2 % 2], ["São Luís", "", "Łódź"][number % 7 % 3]
        rows.append(["=7/ü" if number == 7 else f"{number:04}", booklet, school, town, *answers])
    options = {"name": name, "answers_by": "position", "points": {"wrong": -0.25}}
    options["attribute_columns"] = ["school", "town"]
    return build_upload(options, responses=rows, items=items, booklets=booklets)


def build_choice_exam(name, examinee_count, item_count, seed, copied_rows=()):
    """The rows in `copied_rows` have identical answers, most of them wrong."""
    item_ids = [f"q{n}" for n in range(1, item_count + 1)]
    sheets = simulate_marks(item_ids, examinee_count, seed, has_blanks=False)
    copied_marks = np.random.default_rng(seed).choice(list("AABCD"), item_count).tolist()
    for index in copied_rows:
        sheets[index] = dict(zip(item_ids, copied_marks, strict=True))
    rows = [["id", "region", *item_ids]] + [
        # The ids do not sort in upload order.
        [f"n{index * 7919 % 10007}", f"r{index % 3}", *marks.values()]
        for index, marks in enumerate(sheets)
    ]
    items = [["item_id", "key"]] + [[q, "A"] for q in item_ids]
    return build_upload({"name": name}, responses=rows, items=items)


def build_mixed_exam():
    """Choice, rated, numeric, text and pretest items. Only ERASED_ID answers ERASED_ANSWER."""
    items = [
        ["item_id", "key", "type", "max_score", "tolerance", "pretest", "topics"],
        *([f"c{n}", "A", "", "", "", n == 5, "facts"] for n in range(1, 6)),
        ["essay", "", "", 4, "", False, "writing"],
        ["oral", "", "", 3, "", False, "writing|facts"],
        ["ratio", "1/3", "numeric", "", 0.01, False, ""],
        ["city", "São Paulo|Sampa", "text", "", "", False, "facts"],
    ]
    numbers = {"A": "0.333", "B": "3", "C": "0,3", "D": "2/3", ".": ""}
    cities = {"A": "são  paulo", "B": "Sampa", "C": "Rio", "D": "=Lima", ".": ""}
    rows = [["id", "school", "weight", *(item[0] for item in items[1:])]]
    for index, sheet in enumerate(simulate_marks(range(17), 150, seed=7)):
        marks, examinee_id = list(sheet.values()), f"cand-{index:04}"
        essay, oral = marks[5:9].count("A"), marks[9:15].count("A") / 2
        city = ERASED_ANSWER if examinee_id == ERASED_ID else cities[marks[16]]
        attributes = [["east", "west"][index % 2], 1 + index % 3]
        rows.append([examinee_id, *attributes, *marks[:5], essay, oral, numbers[marks[15]], city])
    return build_upload({"name": "Mixed"}, responses=rows, items=items)


def build_sparse_exam():
    """Each examinee answers 6 of 36 items: under the fifth below which storage is sparse."""
    item_ids, rng = [f"p{n}" for n in range(1, 37)], np.random.default_rng(8)
    rows = [["id", "item", "answer"]] + [
        [f"s{index:03}", q, marks[q]]
        for index, marks in enumerate(simulate_marks(item_ids, 300, seed=9, has_blanks=False))
        for q in rng.choice(item_ids, 6, replace=False).tolist()
    ]
    items = [["item_id", "key"]] + [[q, "A"] for q in item_ids]
    return build_upload({"name": "Pool", "layout": "long"}, responses=rows, items=items)


def build_scored_exam():
    """A JSON body, without keys."""
    item_ids = [f"s{n}" for n in range(1, 6)]
    codes = {"A": "1", ".": "9"}
    examinees = [
        {"examinee_id": f"j{index}", "answers": {q: codes.get(m, "0") for q, m in marks.items()}}
        for index, marks in enumerate(simulate_marks(item_ids, 60, seed=5))
    ]
    del examinees[1]["answers"]["s2"]
    options = {"name": "Scored", "codes": {"blank": ["9"]}, "annulled_items": "drop"}
    exam = {"items": [{"item_id": q} for q in item_ids], "examinees": examinees, "options": options}
    return build_post("/v1/datasets", exam)


def build_upload(options, **tables):
    files = {name: to_text(rows) for name, rows in tables.items()}
    data = {"options": json.dumps(options)}
    return {"method": "POST", "url": "/v1/datasets", "files": files, "data": data}


def build_post(url, body):
    return {"method": "POST", "url": url, "json": body}
