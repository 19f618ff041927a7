"""Assigns a role to each column of the responses."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from examlens.core.errors import Fault, InputError, OptionsPatch, truncate
from examlens.core.limits import MAX_ATTRIBUTES
from examlens.exams.uploads.options import AnswersBy
from examlens.ingest.formats.table import Table, normalize_name
from examlens.ingest.layouts import column_checks
from examlens.ingest.layouts.context import ReadContext
from examlens.ingest.layouts.id_column import ID_NAMES, find_id_column
from examlens.ingest.suggestions import suggest_values
from examlens.ingest.text_patterns import is_counter

ITEM_NAMES = ("item_id", "item", "question", "position")
ANSWER_NAMES = ("answers", "answer", "responses", "response", "resp", "marks", "mark")


@dataclass(frozen=True)
class Columns:
    """Column indices by role."""

    id: int | None
    booklet: int | None
    item: int | None
    answers: list[int]
    attributes: list[int]
    named_attributes: list[int]  # the attributes listed in `attribute_columns`
    unnamed: list[int]  # these must be empty
    answers_by: AnswersBy


def assign_columns(table: Table, context: ReadContext) -> Columns:
    return _ColumnAssigner(table, context).assign_roles()


class _ColumnAssigner:
    """Assigns each of the table's columns to one role."""

    def __init__(self, table: Table, context: ReadContext) -> None:
        self.table = table
        self.context = context
        self.options = context.options
        self.items = context.items
        self.unassigned = [column_index for column_index, name in enumerate(table.columns) if name]
        self.is_unnamed_claimed = False  # whether an option refers to an unnamed first column

    def assign_roles(self) -> Columns:
        options, table = self.options, self.table
        if len(self.unassigned) > self.context.limits.max_items + MAX_ATTRIBUTES:
            limit = self.context.limits.max_items
            raise table.part.build_error(
                f"there are more columns than the limit of {limit:,} items"
            )
        self._drop_ignored()
        self._resolve_duplicates()
        named_attributes = [
            self._claim_required(name, "attribute_columns")
            for name in dict.fromkeys(options.attribute_columns)
        ]
        booklet = self._claim_booklet()
        item = answer = None
        if options.layout == "long":
            item = self._claim_optional(options.item_column, "item_column", ITEM_NAMES)
        if options.layout != "wide":
            answer = self._claim_optional(options.answers_column, "answers_column", ANSWER_NAMES)
        # Each role that was not matched by name still needs a column.
        roles = [item, answer] if options.layout == "long" else [answer]
        id_index = self._claim_id(spare_count=len(self.unassigned) - roles.count(None))
        answers_by = self._infer_answers_by(item)
        if options.layout == "wide":
            self._raise_faults(
                column_checks.check_layout(table, self.context, id_index, self.unassigned)
            )
            answers = self._claim_answer_columns(answers_by)
            if options.header and self.context.item_ids:
                self._raise_faults(
                    column_checks.check_unlisted_items(
                        table, self.context, answers, self.unassigned
                    )
                )
            elif options.header:
                self._raise_faults(column_checks.check_attributes_among_items(table, answers))
        else:
            if options.layout == "long" and item is None:
                item = self._claim_remaining("item_column", role_count=2 if answer is None else 1)
            answers = [self._claim_remaining("answers_column") if answer is None else answer]
        attributes = sorted([*named_attributes, *self.unassigned])
        if len(attributes) > MAX_ATTRIBUTES:
            raise table.part.build_error(f"more than {MAX_ATTRIBUTES} columns are not items")
        unnamed = [
            column_index
            for column_index, name in enumerate(table.columns)
            if not name and column_index not in (id_index, *named_attributes)
        ]
        if 0 in unnamed and self._is_row_index():
            unnamed.remove(0)
            table.skip("It has no name, and labels the rows beside their ids.", column=0)
        return Columns(
            id=id_index,
            booklet=booklet,
            item=item,
            answers=answers,
            attributes=attributes,
            named_attributes=named_attributes,
            unnamed=unnamed,
            answers_by=answers_by,
        )

    def _reject_header(
        self,
        faults: list[tuple[str, int | None]],
        option: str | None = None,
        options: Sequence[OptionsPatch] = (),
    ) -> None:
        """Raise `InputError` for the header `faults`, each (message, column index), if any."""
        row = self.table.reading.header_row
        self._raise_faults(
            self.table.build_fault(message, row, column, option=option, options=options)
            for message, column in faults
        )

    def _list_unassigned_names(self) -> list[str]:
        """Return the names of the unassigned columns that are not items."""
        names = (self.table.columns[index] for index in self.unassigned)
        return [name for name in names if self.items.get(name) is None]

    def _raise_faults(self, faults: Iterable[Fault]) -> None:
        if fault_list := list(faults):
            self.table.part.faults.extend(fault_list)
            self.table.part.faults.raise_if_any()

    def _drop_ignored(self) -> None:
        ignored = {normalize_name(name) for name in self.options.ignore_columns}
        self._drop_columns(
            [
                column_index
                for column_index in self.unassigned
                if normalize_name(self.table.columns[column_index]) in ignored
            ],
            "`ignore_columns` lists it.",
        )

    def _drop_columns(self, column_indices: list[int], reason: str) -> None:
        for column_index in column_indices:
            self.table.skip(reason, column=column_index)
        self.unassigned = sorted(set(self.unassigned) - set(column_indices))

    def _resolve_duplicates(self) -> None:
        """Reject duplicate names. With an items file, drop unused duplicates such as `Score`."""
        names = self.table.columns
        name_counts = Counter(names[column_index] for column_index in self.unassigned)
        if self.context.item_ids and not self.context.booklets and self.options.layout == "wide":
            required_names = {
                normalize_name(name or "")
                for name in (*ID_NAMES, self.options.id_column, *self.options.attribute_columns)
            }
            unused = [
                column_index
                for column_index in self.unassigned
                if self.items.get(names[column_index]) is None
                and normalize_name(names[column_index]) not in required_names
            ]
            self._drop_columns(
                [column_index for column_index in unused if name_counts[names[column_index]] > 1],
                "It is no item, and other columns have the same name.",
            )
        first_indices = {
            names[column_index]: column_index for column_index in reversed(self.unassigned)
        }
        duplicates = [
            column_index
            for column_index in self.unassigned
            if first_indices[names[column_index]] != column_index
        ]
        fix = "make each item id unique, or if this row holds answers, set `header` to false"
        self._reject_header(
            [
                (f"duplicate column '{truncate(names[column_index])}'; {fix}", column_index)
                for column_index in duplicates
            ],
            "header",
            [{"header": False}],
        )

    def _claim_column(self, name: str) -> int | None:
        """Claim the unassigned column called `name`, preferring an exact match."""
        columns = self.table.columns
        matches = [
            column_index for column_index in self.unassigned if columns[column_index] == name
        ]
        matches = matches or [
            column_index
            for column_index in self.unassigned
            if normalize_name(columns[column_index]) == normalize_name(name)
        ]
        if not matches:
            return None
        self.unassigned.remove(matches[0])
        return matches[0]

    def _claim_required(self, name: str, option: str) -> int:
        if name == "1" and not self.table.columns[0] and name not in self.table.columns:
            self.is_unnamed_claimed = True
            return 0  # an unnamed column is referred to by its number
        if (column_index := self._claim_column(name)) is None:
            name_list = truncate(
                ", ".join(self.table.columns[column_index] for column_index in self.unassigned)
            )
            message = (
                f"`{option}` names the column '{name}', but the unassigned ones are {name_list}"
            )
            is_list = option == "attribute_columns"
            raise self.table.part.build_error(
                message,
                self.table.reading.header_row,
                option,
                options=[] if is_list else suggest_values(option, self._list_unassigned_names()),
            )
        return column_index

    def _claim_optional(
        self, name: str | None, option: str, default_names: Sequence[str]
    ) -> int | None:
        """Claim the column called `name`, or else one with any of `default_names`."""
        if name:
            return self._claim_required(name, option)
        candidates = (candidate for candidate in default_names if self.items.get(candidate) is None)
        return next(
            (
                column_index
                for candidate in candidates
                if (column_index := self._claim_column(candidate)) is not None
            ),
            None,
        )

    def _claim_remaining(self, option: str, role_count: int = 1) -> int:
        """Claim the next column, if exactly `role_count` columns are unassigned."""
        if len(self.unassigned) != role_count:
            message = f"the {self.options.layout} layout needs `{option}` to name its column"
            options = suggest_values(option, self._list_unassigned_names())
            row = self.table.reading.header_row
            raise self.table.part.build_error(message, row, option, options=options)
        return self.unassigned.pop(0)

    def _claim_booklet(self) -> int | None:
        name = self.options.booklet_column
        if self.context.booklets and not name and len(self.context.booklets) == 1:
            return self._claim_column("booklet")
        if name and not self.context.booklets:
            message = "`booklet_column` needs a booklets file that says what each booklet holds"
            raise self.table.part.build_error(message, options=[{"booklet_column": None}])
        return (
            self._claim_required(name or "booklet", "booklet_column")
            if self.context.booklets
            else None
        )

    def _claim_id(self, spare_count: int) -> int | None:
        """Claim the id column. `spare_count` is the number of columns that no other role needs."""
        is_long = self.options.layout == "long"
        # In a long file, a column called `id` may well number the rows.
        default_names = sorted(ID_NAMES, key=lambda name: name == "id") if is_long else ID_NAMES[:2]
        if (
            column_index := self._claim_optional(self.options.id_column, "id_column", default_names)
        ) is not None:
            return column_index
        if not is_long:
            has_index = (
                not self.table.columns[0] and not self.is_unnamed_claimed and self._is_row_index()
            )
            candidates = [0] if has_index else []
            if spare_count > 0:
                candidates += self.unassigned
            column_index = (
                find_id_column(self.table, self.context, candidates) if candidates else None
            )
            self.unassigned = [index for index in self.unassigned if index != column_index]
            return column_index
        if spare_count > 0:
            return self.unassigned.pop(0)
        if self._is_row_index() and not is_counter(self.table.sample(0)):
            return 0
        raise self.table.part.build_error("the long layout needs `id_column`", option="id_column")

    def _is_row_index(self) -> bool:
        """Return whether the first column is the unnamed row index that R and pandas write."""
        cells = self.table.sample(0)
        return not self.table.columns[0] and 2 * cells.drop_nulls().n_unique() > len(cells)

    def _infer_answers_by(self, item: int | None) -> AnswersBy:
        booklets, layout = self.context.booklets, self.options.layout
        if not booklets:
            return "item"
        if layout == "string":
            return "position"
        if self.options.answers_by:
            return self.options.answers_by
        if layout == "long":
            name = "" if item is None else normalize_name(self.table.columns[item])
            if name not in ("position", "item_id") and self._are_positions_ambiguous(booklets):
                raise self._build_answers_by_error(
                    "the item ids are numbers, and so are the booklets' positions"
                )
            return "position" if name == "position" else "item"
        names = [self.table.columns[column_index] for column_index in self.unassigned]
        items = [name for name in names if self.items.get(name) is not None]
        if len(items) < len(self.context.item_ids or ()):
            return "position"
        if len(items) > max(map(len, booklets.values())):
            return "item"
        if items != [str(position + 1) for position in range(len(items))]:
            raise self._build_answers_by_error(
                "the columns carry item ids, yet booklets map positions"
            )
        return "position"

    def _are_positions_ambiguous(self, booklets: dict[str, list[int]]) -> bool:
        """Return whether every position is also an item id, and some is another item's id."""
        max_item_count = max(map(len, booklets.values()))
        item_indices = [self.items.get(str(position + 1)) for position in range(max_item_count)]
        return None not in item_indices and any(
            order != item_indices[: len(order)] for order in booklets.values()
        )

    def _build_answers_by_error(self, reason: str) -> InputError:
        fix = "set `answers_by` to `position` if answers follow each sheet's order, else to `item`"
        row = self.table.reading.header_row
        options = suggest_values("answers_by", ("position", "item"))
        return self.table.part.build_error(f"{reason}; {fix}", row, options=options)

    def _claim_item_columns(self, item_ids: list[str]) -> list[int]:
        """Claim each item's column, preferring the exact spelling of its id."""
        column_by_item = {}
        for column_index in self.unassigned:
            item = self.items.get(name := self.table.columns[column_index])
            if item is not None and (item not in column_by_item or item_ids[item] == name):
                column_by_item[item] = column_index
        missing = [item_id for item, item_id in enumerate(item_ids) if item not in column_by_item]
        fix = "add one, or drop it from the items file"
        option = None
        options: list[OptionsPatch] = []
        if self.table.reading.encoding_assumed and not "".join(missing).isascii():
            fix, option = "the file is not Unicode, so name its `encoding`", "encoding"
            options = suggest_values("encoding", ("cp1250", "cp1251"))
        elif not column_by_item:
            fix, option = "check `layout`, `separator` and `header`", "layout"
            # The first row holds answers if it has a mark for each item.
            if sum(map(self.context.is_mark, self.table.columns)) >= len(item_ids):
                options = [{"header": False}]
        self._reject_header(
            [(f"item '{item_id}' has no column; {fix}", None) for item_id in missing],
            option,
            options,
        )
        self.unassigned = sorted(set(self.unassigned) - set(column_by_item.values()))
        return [column_by_item[item] for item in range(len(item_ids))]

    def _claim_answer_columns(self, answers_by: AnswersBy) -> list[int]:
        item_ids, booklets = self.context.item_ids, self.context.booklets
        if item_ids and answers_by == "item" and self.options.header:
            return self._claim_item_columns(item_ids)
        answers = self.unassigned
        self.unassigned = []
        by_position = booklets and answers_by == "position"
        expected_count = (
            max(map(len, booklets.values()))
            if booklets and by_position
            else len(item_ids or answers)
        )
        if not answers or len(answers) != expected_count:
            message = (
                f"{len(answers)} columns are left for {expected_count or 'any'} answers; check "
                "`separator` and `layout`, and name other columns in `id_column` and "
                "`attribute_columns`"
            )
            raise self.table.part.build_error(
                message, self.table.reading.header_row, "attribute_columns"
            )
        names = [self.table.columns[column_index] for column_index in answers]
        if not self.options.header:
            # Items that are numbered are the columns of those numbers, however they are listed.
            numbers = None if by_position else _rank_numbered_names(item_ids or [], prefix="")
            return [answers[number] for number in numbers] if numbers else answers
        if by_position and (numbers := _rank_numbered_names(names, prefix=r"\D*")):
            return [column_index for _, column_index in sorted(zip(numbers, answers, strict=True))]
        if (
            not by_position
            and all(map(self.context.is_mark, names))
            and normalize_name(self.table.columns[0]) not in ID_NAMES
        ):
            self._reject_header(
                [("this row holds answers, not names; set `header` to false", None)],
                options=[{"header": False}],
            )
        return answers


def _rank_numbered_names(names: Sequence[str], prefix: str) -> list[int] | None:
    """Return each name's rank if `names` are consecutively numbered (p1, p10, p2, …), or None."""
    matches = [
        match for name in names if (match := re.fullmatch(f"({prefix})([0-9]{{1,9}})", name))
    ]
    if len(matches) < len(names) or len({match[1].casefold() for match in matches}) != 1:
        return None
    first = min(int(match[2]) for match in matches)
    ranks = [int(match[2]) - first for match in matches]
    return ranks if sorted(ranks) == list(range(len(ranks))) else None
