"""Creating, amending, listing and withdrawing publications."""

from examlens.analysis.grading.gate import find_publication_obstacles
from examlens.core.errors import ConflictError, Fault, NotFoundError, build_field_error
from examlens.core.principal import Principal
from examlens.schemas.jobs import StoredJob
from examlens.schemas.publications import (
    Amendment,
    AmendmentRequest,
    Publication,
    PublicationRequest,
)
from examlens.services.operations import OperationPendingError
from examlens.services.results import load_succeeded_job
from examlens.storage.database import Database, generate_id
from examlens.storage.publications import reading, writing
from examlens.storage.publications.reading import StoredVersion, list_publications, load_publication
from examlens.storage.queue import operations
from examlens.storage.queue.scheduling import select_queue
from examlens.storage.repositories.calibrations import load_calibration
from examlens.storage.repositories.datasets import load_dataset, lock_if_unchanged
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.repositories.results import load_summary
from examlens.tasks.publishing import PUBLISHING, PublishingResult, check_succession

__all__ = ["list_publications", "load_publication"]


class VersionCommand:
    """Has a worker store a publication or an amendment. Call `close` in every case.

    `publish` and `amend` raise `OperationPendingError` to wait; call them again afterward.
    """

    def __init__(
        self, database: Database, principal: Principal, idempotency_key: str | None
    ) -> None:
        self._database, self._principal = database, principal
        self._idempotency_key = idempotency_key
        self._version_id = generate_id("ver")
        self._operation_id: str | None = None

    def publish(self, request: PublicationRequest) -> Publication:
        identity = RequestIdentity.from_request(self._idempotency_key, request)
        version_request = self._build_request(
            request,
            identity,
            publication_id=generate_id("pub"),
            publish_at=request.publish_at and request.publish_at.timestamp(),
        )
        outcome = self._run(version_request)
        return load_publication(self._database, self._principal, outcome.publication_id)

    def amend(self, publication_id: str, request: AmendmentRequest, *, dry_run: bool) -> Amendment:
        publication = load_publication(self._database, self._principal, publication_id)
        key = None if dry_run else self._idempotency_key
        identity = RequestIdentity.from_request(key, request, publication_id)
        version_request = self._build_request(
            request,
            identity,
            publication_id=publication_id,
            no_detriment=request.no_detriment,
            dry_run=dry_run,
        )
        outcome = self._run(version_request, publication.dataset_id)
        if isinstance(outcome, Amendment):
            return outcome
        return reading.load_amendment(self._database, outcome)

    def close(self) -> None:
        """Delete the operation, whose result can contain examinees' data."""
        if self._operation_id:
            operations.delete_operation(self._database, self._operation_id)
            self._operation_id = None

    def _build_request(
        self,
        request: PublicationRequest | AmendmentRequest,
        identity: RequestIdentity,
        **fields: object,
    ) -> writing.VersionRequest:
        return writing.VersionRequest.model_validate(
            request.model_dump(include={"job_id", "reason"})
            | {"id": self._version_id, "is_amendment": isinstance(request, AmendmentRequest)}
            | {"api_key": self._principal.key_name, "identity": identity, **fields}
        )

    def _run(
        self,
        request: writing.VersionRequest,
        dataset_id: str | None = None,
    ) -> StoredVersion | Amendment:
        """Return the stored version, or the preview of a dry run."""
        database = self._database
        try:
            if version := reading.find_stored_version(database, request.id, request.identity):
                return version
            if preview := self._poll_operation():
                return preview
            job = load_succeeded_job(database, self._principal, request.job_id)
            if dataset_id not in (None, job.dataset_id):
                raise build_field_error("job_id", f"must name a job on dataset '{dataset_id}'")
            check_succession(request, job, reading.find_current_version(database, job.dataset_id))
        except ConflictError:
            # A concurrent request with the same idempotency key may be the cause.
            if version := reading.find_stored_version(database, request.id, request.identity):
                return version
            raise
        _check_publishable(database, self._principal, job)
        raise OperationPendingError(self._enqueue_operation(request, job))

    def _poll_operation(self) -> Amendment | None:
        """Return the preview, or None if there is no operation, as after an erasure."""
        operation = self._operation_id and operations.load_operation(
            self._database, self._operation_id
        )
        if not operation:
            return None
        if operation.result is None:
            raise OperationPendingError(operation.id)
        self.close()
        result = PublishingResult.model_validate_json(operation.result)
        if result.conflict:
            raise ConflictError(result.conflict, result.faults)
        return result.preview

    def _enqueue_operation(self, request: writing.VersionRequest, job: StoredJob) -> str:
        while True:
            exam = load_dataset(self._database, self._principal, job.dataset_id)
            operation = operations.NewOperation(
                PUBLISHING,
                request.model_dump_json(),
                dataset_id=exam.id,
                queue=select_queue(exam.contents.count_answers(range(len(exam.contents.tally)))),
                is_transient=True,
            )
            with self._database.begin_transaction() as connection:
                if lock_if_unchanged(connection, exam):
                    self._operation_id = operations.enqueue_operation(
                        self._database, connection, operation
                    )
                    return self._operation_id


def _check_publishable(database: Database, principal: Principal, job: StoredJob) -> None:
    obstacles, calibration = [], None
    if job.calibration_id:
        try:
            # The job has checked a bank's link, so none of a bank's items is loaded.
            calibration = load_calibration(database, principal, job.calibration_id, item_ids=())
        except NotFoundError:
            message = "its calibration, which amendments need, has been deleted; run it again"
            obstacles.append(Fault(message=message, field="job_id", value=job.calibration_id))
    obstacles += find_publication_obstacles(load_summary(database, job.id), calibration)
    if obstacles:
        suffix = f" ({len(obstacles) - 1} more listed.)" if obstacles[1:] else ""
        detail = f"The job cannot be published: {obstacles[0].message.rstrip('.')}.{suffix}"
        raise ConflictError(detail, obstacles)


def load_amendment(
    database: Database, principal: Principal, publication_id: str, version: int
) -> Amendment:
    stored_version = reading.load_version(database, principal, publication_id, version)
    if version == 1:
        raise NotFoundError("Version 1 is the original publication, and not an amendment.")
    return reading.load_amendment(database, stored_version)


def withdraw_publication(
    database: Database, principal: Principal, publication_id: str, reason: str | None
) -> Publication:
    writing.withdraw_publication(database, principal, publication_id, reason)
    return load_publication(database, principal, publication_id)
