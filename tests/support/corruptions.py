"""A clean exam, and common corruptions of its files."""

from dataclasses import dataclass, field

import numpy as np

from tests.support.exams import read_exam, run_analysis
from tests.support.file_formats import to_text

ITEM_COUNT = 20


@dataclass
class Upload:
    """Rows of cells, header first, which a corruption or a fix modifies in place."""

    responses: list
    items: list | None
    options: dict = field(default_factory=dict)
    heading: list = field(default_factory=list)  # rows above the header
    encoding: str = "utf-8"

    def read(self):
        responses = to_text([*self.heading, *self.responses]).encode(self.encoding)
        return read_exam(
            responses, self.items and to_text(self.items).encode(self.encoding), **self.options
        )

    def compute_scores(self):
        exam = self.read()
        totals = run_analysis(exam, steps=["profiles"]).total["score"].tolist()
        return dict(zip(exam.responses.ids, totals, strict=True))

    @property
    def item_indices(self):
        return [
            n for n, name in enumerate(self.responses[0]) if name[:1] == "q" and name[1:].isdigit()
        ]

    def build_row(self, label, marks):
        """Build a row with `label` as its id, `marks` as its answers, and no attributes."""
        cells = [""] * len(self.responses[0])
        cells[self.id_index] = label
        for column_index, mark in zip(self.item_indices, marks, strict=False):
            cells[column_index] = mark
        return cells

    @property
    def id_index(self):
        names = ("id", "student_id", "Matrikel")
        return next(n for n, name in enumerate(self.responses[0]) if name in names)

    @property
    def keys(self):
        return [row[1] for row in self.items[1:]] if self.items else ["1"] * ITEM_COUNT

    def add_column(self, name, cells, index=None, part="responses"):
        rows = getattr(self, part)
        index = len(rows[0]) if index is None else index
        for row, cell in zip(rows, [name, *cells], strict=False):
            row.insert(index, cell)

    def change_marks(self, change):
        for row in self.responses[1:]:
            for column_index in self.item_indices:
                row[column_index] = change(row[column_index])

    def change_ids(self, change):
        column_index = self.id_index
        for row in self.responses[1:]:
            row[column_index] = change(row[column_index])

    def rename(self, old, new, part="responses"):
        header = getattr(self, part)[0]
        header[header.index(old)] = new


def build_clean_upload(rng, *, keyed=True, choices="ABCD", examinees=60):
    """Build an upload with a penalty, so that a misread blank changes a score."""
    keys = rng.permutation(list(choices) * (ITEM_COUNT // len(choices)))
    is_correct = rng.logistic(size=(examinees, ITEM_COUNT)) < rng.normal(size=(examinees, 1))
    marks = np.where(is_correct, keys, rng.choice(list(choices), is_correct.shape))
    marks = marks if keyed else np.where(marks == keys, "1", "0")
    marks[:, 1:][rng.random((examinees, ITEM_COUNT - 1)) < 0.15] = ""
    names = [f"q{n + 1}" for n in range(ITEM_COUNT)]
    rows = [
        [f"{7 * n + 11:04}", ["north", "south"][n % 2], *row]
        for n, row in enumerate(marks.tolist())
    ]
    items = [["item_id", "key"], *([name, str(key)] for name, key in zip(names, keys, strict=True))]
    options = {"points": {"wrong": -0.25}} | ({} if keyed else {"attribute_columns": ["school"]})
    return Upload([["id", "school", *names], *rows], items if keyed else None, options)


def _generate_cells(cells):
    return (str(cells(n)) for n in range(10_000))


def _rename_id(upload, rng):
    upload.responses[0][upload.id_index] = str(rng.choice(["student_id", "Matrikel"]))


def _add_key_row(upload, rng):
    label = str(rng.choice(["Key A", "Lösung", "CLAVE", "正解", "0000"]))
    index = rng.choice([1, len(upload.responses)] + [20] * (label != "0000"))
    upload.responses.insert(index, upload.build_row(label, upload.keys))


def _add_summary_row(upload, rng):
    label = str(rng.choice(["Mittelwert", "Moyenne", "Σ", "% correct"]))
    statistics = rng.choice([0.25, 0.5, 0.62, 17, 31], ITEM_COUNT)
    upload.responses.append(upload.build_row(label, map(str, statistics)))


def _add_section_row(upload, rng):
    names = ["Algebra" if n < 12 else "Reading" for n in range(len(upload.responses[0]))]
    upload.heading.append(
        names if rng.random() < 0.5 else ["", "", "Algebra", *[""] * (len(names) - 3)]
    )


def _drop_items(upload, rng):
    if upload.items:
        del upload.items[int(rng.integers(12, ITEM_COUNT)) :]


def _code_blanks_as_next_choice(upload, rng):
    if upload.items:
        upload.change_marks(lambda mark: mark or "E")


def _convert_to_booleans(upload, rng):
    if not upload.items:
        upload.change_marks(lambda mark: {"1": "TRUE", "0": "false"}.get(mark, mark))


def _build_column_corruption(name, cells):
    return lambda upload, rng: (
        upload.items and upload.add_column(name, _generate_cells(cells), part="items")
    )


CORRUPTIONS = {
    "another name for the id": _rename_id,
    "a row index": lambda upload, rng: upload.add_column("", _generate_cells(int), index=0),
    "a running number": lambda upload, rng: upload.add_column(
        "Nr", _generate_cells(lambda n: n + 1), index=0
    ),
    "a timestamp": lambda upload, rng: upload.add_column(
        "Zeit", _generate_cells(lambda n: f"2026-05-01 10:{n // 60:02}:{n % 60:02}"), index=0
    ),
    "a binary attribute": lambda upload, rng: upload.add_column(
        "female",
        _generate_cells(lambda n: n % 2),
        index=int(rng.choice([upload.item_indices[0], len(upload.responses[0])])),
    ),
    "rounded ids": lambda upload, rng: upload.change_ids(
        lambda examinee_id: f"7.2{examinee_id}E+11" if examinee_id.isdigit() else examinee_id
    ),
    "a key row": _add_key_row,
    "a summary row": _add_summary_row,
    "a footer": lambda upload, rng: upload.responses.append(
        upload.build_row(str(rng.choice(["Erstellt am 1.5.2026", "N=60", "生成：5月1日"])), [])
    ),
    "a one-word footer": lambda upload, rng: upload.responses.append(
        upload.build_row("Vertraulich", [])
    ),
    "a key with a gap": lambda upload, rng: upload.responses.insert(
        1, upload.build_row("Clave", upload.keys[:-1])
    ),
    "Unix times": lambda upload, rng: upload.add_column(
        "t", _generate_cells(lambda n: 1767000000 + 37 * n), index=0
    ),
    "names": lambda upload, rng: upload.add_column(
        "Nom", _generate_cells(lambda n: f"Ann {chr(65 + n % 26)}{chr(97 + n // 26)}"), index=0
    ),
    "a repeated header": lambda upload, rng: upload.responses.insert(30, upload.responses[0][:]),
    "a title": lambda upload, rng: upload.heading.insert(0, ["Exam", "ID", "2026-A"]),
    "a section row": _add_section_row,
    "a key above the header": lambda upload, rng: upload.heading.append(
        upload.build_row("ANS", upload.keys)
    ),
    "items left out": _drop_items,
    "a code for a blank": _code_blanks_as_next_choice,
    "booleans": _convert_to_booleans,
    "lower case": lambda upload, rng: upload.change_marks(str.lower),
    "a column of points": _build_column_corruption("Pkt", lambda n: 1 + n % 2),
    "a column of annulments": _build_column_corruption(
        "nichtig", lambda n: "ja" if n == 3 else "nein"
    ),
    "a column of notes": _build_column_corruption("Quelle", lambda n: f"Exercise {n}"),
    "a positive penalty": _build_column_corruption("points_wrong", lambda n: 0.25),
}
