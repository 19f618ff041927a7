"""A job's report, which a worker renders when it is first requested."""

import json

from examlens import __version__
from examlens.core.principal import Principal
from examlens.report.serving import insert_revision_notice
from examlens.services.operations import get_result
from examlens.services.results import load_succeeded_job
from examlens.storage.database import Database
from examlens.storage.queue.operations import NewOperation, find_or_enqueue_operation
from examlens.tasks.reports import REPORT


def load_report(database: Database, principal: Principal, job_id: str) -> str:
    """Return the page, or queue its rendering and raise `OperationPendingError`."""
    job = load_succeeded_job(database, principal, job_id)
    # Always on the first queue: rendering time depends on the items, not on the examinees.
    operation = NewOperation(REPORT, json.dumps(__version__), job_id=job.id)
    page = json.loads(get_result(database, find_or_enqueue_operation(database, operation)))
    return insert_revision_notice(page, job.id, job.newer_revision)
