"""Cursor pagination for every list."""

from collections.abc import Callable, Sequence
from typing import Annotated

from fastapi import Response
from pydantic import Field

from examlens.api.routing import build_json_response
from examlens.core.documents import Document, Name


class Page[T](Document):
    """One page of a list."""

    data: list[T]
    """The entries on this page."""
    next_cursor: str | None
    """The value to send as `cursor` to get the next page. It is null on the last page."""


class Paging(Document):
    """The query of a list whose cursor is the id of the previous page's last entry."""

    limit: Annotated[int, Field(ge=1, le=10_000)] = 100
    """The largest number of entries on a page."""
    cursor: Annotated[str, Field(pattern="^[0-9a-z_]{1,40}$")] | None = None
    """The `next_cursor` of the previous page. Leave it out to get the first page."""

    @property
    def fetch_count(self) -> int:
        """`limit` + 1: the extra entry indicates that another page follows."""
        return self.limit + 1


class FilteredPaging(Paging):
    """A `Paging` whose further fields are equality filters."""

    def to_filters(self) -> dict[str, str]:
        return self.model_dump(exclude=set(Paging.model_fields), exclude_none=True)


class NameFilter(FilteredPaging):
    name: Name | None = None
    """List only the entries with exactly this name."""


class IndexPaging(Paging):
    """The query of a list whose cursor is the index of the page's first entry."""

    limit: Annotated[int, Field(ge=1, le=10_000)] = 1000
    """The largest number of entries on a page."""
    cursor: Annotated[str, Field(pattern="^[0-9]{1,9}$")] | None = None
    """The `next_cursor` of the previous page. Leave it out to get the first page."""

    @property
    def start(self) -> int:
        return int(self.cursor or 0)


def build_page[T](
    paging: Paging,
    entries: Sequence[T],
    *,
    cursor_after: Callable[[T], object],
    describe: Callable[[Sequence[T]], object] = list,
    **other_fields: object,
) -> Response:
    """Return a `Page` response.

    `entries` start at the request's cursor, and exceed its limit if another page follows.
    `describe` converts the page's entries to its `data`.
    """
    page_entries = entries[: paging.limit]
    next_cursor = str(cursor_after(page_entries[-1])) if len(entries) > len(page_entries) else None
    return build_json_response(
        {"data": describe(page_entries), "next_cursor": next_cursor, **other_fields}
    )


def build_index_page(
    paging: IndexPaging,
    indices: Sequence[int],
    describe: Callable[[Sequence[int]], object],
    **other_fields: object,
) -> Response:
    """Return a `Page` of the entries at `indices`, which start at the request's cursor."""
    return build_page(
        paging, indices, cursor_after=lambda last: last + 1, describe=describe, **other_fields
    )


def build_list_page(
    paging: IndexPaging, entries: Sequence[object], **other_fields: object
) -> Response:
    """Return a `Page` of an in-memory list."""
    return build_index_page(
        paging,
        range(paging.start, len(entries)),
        lambda indices: [entries[index] for index in indices],
        **other_fields,
    )
