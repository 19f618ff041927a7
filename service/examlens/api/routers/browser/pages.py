"""The web interface's pages. They contain no exam data: their scripts call the API."""

import json
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath
from typing import NamedTuple, get_args

from fastapi import Request, Response

from examlens.api.auth.middleware import PAGE_ASSETS
from examlens.api.browsers import render_scripted_page
from examlens.api.routing import create_router
from examlens.core.errors import NotFoundError
from examlens.exams.uploads.options import Options
from examlens.report.templating import TEMPLATES, format_flag_title
from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.results.items import FlagCode

_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".json": "application/json"}


class _Page(NamedTuple):
    parameters: tuple[str, ...]
    script: str
    template: str = "home.html"


# A request gets the first page whose query `parameters` it has.
_PAGES = (
    _Page(("publication",), "publications/publication-page.js"),
    _Page(("publications",), "publications/list-page.js"),
    _Page(("bank", "item"), "banks/item-page.js"),
    _Page(("bank",), "banks/bank-page.js"),
    _Page(("banks",), "banks/list-page.js"),
    _Page(("assembly",), "banks/assembly-page.js"),
    _Page(("raters",), "jobs/raters-page.js"),
    _Page(("job",), "jobs/job-page.js", "home_job.html"),
    _Page(("exam",), "exams/exam-page.js"),
    _Page((), "exams/list-page.js", "home_exams.html"),
)

router = create_router("", "pages")


@router.get("/", include_in_schema=False)
def get_home(request: Request) -> Response:
    page = next(page for page in _PAGES if all(map(request.query_params.get, page.parameters)))
    return render_scripted_page(
        page.template,
        script=page.script,
        prefix=request.state.prefix,
        needs_key=request.app.state.requires_key,
        flag_titles={code: format_flag_title(code) for code in get_args(FlagCode)},
    )


def _read_files(directory: Traversable, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the relative path and the text of each file under `directory`."""
    for entry in directory.iterdir():
        if entry.is_dir():
            yield from _read_files(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_text("utf-8")


@cache
def _load_assets() -> dict[str, str]:
    return {
        **dict(_read_files(files("examlens.api") / "static")),
        **{name: TEMPLATES.get_template(name).render() for name in ("base.css", "tables.css")},
        "options.json": json.dumps(Options.model_json_schema()["properties"]),
        "job-defaults.json": AnalysisSettings().model_dump_json(),
    }


@router.get(PAGE_ASSETS + "/{name:path}", include_in_schema=False)
def get_page_asset(name: str) -> Response:
    if name not in _load_assets():
        raise NotFoundError("The pages have no such file.")
    return Response(_load_assets()[name], media_type=_MEDIA_TYPES[PurePath(name).suffix])
