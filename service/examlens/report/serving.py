"""Serving a stored report: its content security policy, links and newer-revision notice."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import quote

from examlens.report.templating import TEMPLATES

SCRIPT = (files("examlens.report") / "templates" / "report.js").read_text(encoding="utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; "
    "img-src data:; base-uri 'none'; form-action 'none'"
)
_MAX_LINKED_ATTRIBUTES = 10
# User text cannot contain these, because `<` is escaped.
NOTICE_PLACEHOLDER, REVISION_PLACEHOLDER = "<!--newer revision-->", "<!--latest revision-->"


@dataclass(frozen=True)
class Links:
    """URLs relative to `/v1/jobs/{id}/report`, so that they work under any path prefix."""

    home: str
    job: str
    revise: str  # to be followed by an item's URL-encoded id

    @classmethod
    def from_job_id(cls, job_id: str) -> Links:
        home = "../../../"
        job = f"{home}?job={quote(job_id, safe='')}"
        return cls(home=home, job=job, revise=f"{job}&item=")


def link_printed_reports(job_id: str, attributes: Sequence[str]) -> list[tuple[str, str]]:
    """Return (label, URL) of the job's page, which finds candidates, and of the group reports."""
    return [
        ("For each candidate (on the job’s page)", Links.from_job_id(job_id).job),
        *(
            (f"By {name}", f"group-reports?attribute={quote(name, safe='')}")
            for name in attributes[:_MAX_LINKED_ATTRIBUTES]
        ),
    ]


def insert_revision_notice(page: str, job_id: str, newer_revision: int | None) -> str:
    """Fill the placeholders of `page`, since a revision can be created after it was rendered."""
    if newer_revision is None:
        return page.replace(REVISION_PLACEHOLDER, ", the latest", 1)
    notice = TEMPLATES.get_template("report/newer_revision.html").render(
        newer_revision=newer_revision, links=Links.from_job_id(job_id)
    )
    page = page.replace(NOTICE_PLACEHOLDER, notice, 1)
    return page.replace(REVISION_PLACEHOLDER, f"; the latest is {newer_revision}", 1)
