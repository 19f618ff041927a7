"""Stores a dataset's next revision, after a worker has previewed its results."""

from examlens.analysis.revisions.impact import (
    ResultChanges,
)
from examlens.core.errors import ConflictError
from examlens.core.limits import MAX_LISTED, Limits
from examlens.core.principal import Principal
from examlens.services.operations import OperationPendingError
from examlens.services.revisions.documents import RevisionReply, RevisionRequest
from examlens.services.revisions.drafting import Draft, draft_revision
from examlens.storage.database import Database
from examlens.storage.queue import operations
from examlens.storage.queue.scheduling import select_queue
from examlens.storage.repositories.corrections import (
    insert_correction,
)
from examlens.storage.repositories.datasets import StoredExam, load_dataset, lock_if_unchanged
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.repositories.revisions import (
    find_idempotent_reply,
    insert_revision,
    store_idempotent_reply,
)
from examlens.tasks.previews import PREVIEW, PreviewPayload

_MAX_ATTEMPTS = 100  # an attempt fails only after a concurrent change by another process


class RevisionCommand:
    """Drafts a revision without a lock, has a worker preview its results, and stores it.

    It starts again if the dataset changes in between. Call `close` in every case.
    """

    def __init__(
        self,
        database: Database,
        principal: Principal,
        dataset_id: str,
        request: RevisionRequest,
        limits: Limits,
        *,
        idempotency_key: str | None = None,
        dry_run: bool = False,
        max_listed: int | None = MAX_LISTED,
    ) -> None:
        self._database, self._principal, self._dataset_id = database, principal, dataset_id
        self._limits, self._dry_run, self._max_listed = limits, dry_run, max_listed
        self._identity = RequestIdentity.from_request(None if dry_run else idempotency_key, request)
        # Also authorizes the principal, before the request can wait for the dataset's lock.
        exam = load_dataset(database, principal, dataset_id)
        self._request = _clear_redundant_late_flags(exam, request)
        self._attempt_count = 0
        self._has_unstored_sheets = False  # sent to a preview, but in no revision
        self._preview: tuple[Draft, str] | None = None  # with the id of its operation

    def run(self) -> RevisionReply:
        """Raises `OperationPendingError` to wait for the preview; call it again afterward."""
        while not (reply := self._resume() if self._preview else self._start()):
            self._attempt_count += 1
            if self._attempt_count == _MAX_ATTEMPTS:
                raise ConflictError("The dataset keeps changing. Nothing was stored; try again.")
        return reply

    def close(self) -> None:
        """Delete the preview's operation, whose payload and result contain examinees' data."""
        self._delete_preview()
        if self._has_unstored_sheets:
            self._database.erase_log(timeout=1)

    def _delete_preview(self) -> None:
        if self._preview:
            operations.delete_operation(self._database, self._preview[1])
            self._preview = None

    def _start(self) -> RevisionReply | None:
        database = self._database
        exam = load_dataset(database, self._principal, self._dataset_id)
        # Looked up after `exam` is read: a duplicate request that commits later than this
        # fails `lock_if_unchanged`, and is found by the next attempt.
        if stored := find_idempotent_reply(database, exam.id, self._identity):
            revision, impact = stored
            return RevisionReply(**dict(revision), impact=impact)
        draft = draft_revision(self._principal, exam, self._request, self._limits, self._max_listed)
        if draft.grading_job is None:
            return self._commit(draft, draft.reply)
        payload = PreviewPayload(
            job_id=draft.grading_job.id,
            revision=exam.revision,
            scheme=draft.scheme,
            sheets=self._request.sheets,
            ratings=self._request.ratings,
            max_listed=self._max_listed,
        )
        preview = operations.NewOperation(
            PREVIEW,
            payload.model_dump_json(),
            dataset_id=exam.id,
            queue=select_queue(exam.contents.count_answers(range(len(draft.scheme.items)))),
            is_transient=True,
        )
        with database.begin_transaction() as connection:
            # Otherwise the payload could restore data that an erasure has just removed.
            if not lock_if_unchanged(connection, exam):
                return None
            operation_id = operations.enqueue_operation(database, connection, preview)
        self._preview, self._has_unstored_sheets = (
            (draft, operation_id),
            bool(payload.sheets or payload.ratings),
        )
        raise OperationPendingError(operation_id)

    def _resume(self) -> RevisionReply | None:
        assert self._preview is not None
        draft, operation_id = self._preview
        operation = operations.load_operation(self._database, operation_id)
        if operation and operation.result is None:
            raise OperationPendingError(operation_id)
        self._delete_preview()
        if not (operation and operation.result):  # an erasure has deleted it
            return None
        results = ResultChanges.model_validate_json(operation.result)
        impact = draft.reply.impact.model_copy(update={"results": results})
        return self._commit(draft, draft.reply.model_copy(update={"impact": impact}))

    def _commit(self, draft: Draft, reply: RevisionReply) -> RevisionReply | None:
        """Return None if the dataset has changed since `draft` was made."""
        if self._dry_run:
            return reply
        dataset_id, correction = self._dataset_id, draft.correction
        with self._database.begin_transaction() as connection:
            if not lock_if_unchanged(connection, draft.exam):
                return None
            if not reply.has_changes:
                return reply
            contents = correction.contents if correction else None
            insert_revision(connection, dataset_id, reply, draft.scheme, contents)
            if correction:
                insert_correction(connection, dataset_id, reply.revision, correction)
            if self._identity.idempotency_key:
                store_idempotent_reply(
                    connection, dataset_id, reply.revision, self._identity, reply.impact
                )
        self._has_unstored_sheets = False
        return reply


def _clear_redundant_late_flags(exam: StoredExam, request: RevisionRequest) -> RevisionRequest:
    """Clear `late` for existing ids, so that no retry restores a concurrently erased examinee."""
    update = {
        field: [
            change.model_copy(update={"late": False})
            if change.late and exam.find_examinee_index(change.examinee_id) is not None
            else change
            for change in getattr(request, field)
        ]
        for field in ("sheets", "ratings")
    }
    return request.model_copy(update=update)
