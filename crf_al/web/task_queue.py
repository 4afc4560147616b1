"""The review page's queue: a background thread keeps the tasks current, and each task is leased to one tab."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable

from msgspec import Struct

from crf_al.errors import CrfalError
from crf_al.project.annotation import AnnotationTask, get_skipped_text_ids
from crf_al.project.selection import TaskBatch, is_task_current, select_tasks
from crf_al.project.training import update_committee
from crf_al.project.workspace import Workspace
from crf_al.schemas import Round
from crf_al.storage.snapshot import Snapshot
from crf_al.web.worker import Worker


class QueueConfig(Struct, frozen=True, kw_only=True):
    member_count: int
    round_size: int
    """The number of reviews between two stored rounds."""
    batch_size: int = 100
    """The number of tasks per selection, enough to last through a slow training."""
    refill_threshold: int = 30
    """A batch with fewer available tasks than this is selected again."""
    lease_seconds: float = 180
    """How long a tab keeps a task without renewing it. Browsers run a hidden tab's timers once a minute."""
    grace_seconds: float = 5
    """How long a tab keeps a task that its renewal omits: it may be reloading, or the renewal may be outdated."""
    poll_interval_seconds: float = 0.5
    """How often to check for changes by other commands."""


class QueueState(Struct, frozen=True, kw_only=True):
    training: bool
    failure: str | None
    settled: bool
    """Whether the batch is current, so that waiting would yield no further task."""
    round: Round | None


class _Lease(Struct, frozen=True):
    tab_id: str
    expiry_time: float


class _RefreshFailure(Struct, frozen=True):
    revision: int
    message: str


class TaskQueue:
    """Thread-safe. Training and selection run in `worker`."""

    def __init__(self, workspace: Workspace, config: QueueConfig, worker: Worker) -> None:
        self._workspace = workspace
        self._config = config
        self._worker = worker
        self._lease_lock = threading.Lock()
        self._leases: dict[int, _Lease] = {}
        self._refresh_requested = threading.Event()
        self._batch: TaskBatch | None = None
        self._failure: _RefreshFailure | None = None
        self._is_training = False
        self._is_closed = False

    def start_refreshing(self) -> None:
        threading.Thread(target=self._run_refresh_loop, daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._refresh_requested.set()

    def has_batch(self) -> bool:
        return self._batch is not None

    def lease_next_task(self, snapshot: Snapshot, tab_id: str, *, holdout: bool) -> AnnotationTask | None:
        """Lease the first task that is not reviewed, skipped or leased to another tab. Return None if there is none."""
        batch = self._batch
        if not batch:
            return None
        skipped_text_ids = get_skipped_text_ids(self._workspace)
        with self._lease_lock:
            self._remove_expired_leases()
            for task in batch.holdout_tasks if holdout else batch.training_tasks:
                is_available = task.text_id not in skipped_text_ids and self._can_lease(task.text_id, tab_id)
                if is_available and is_task_current(snapshot, task):
                    self._grant_lease(task.text_id, tab_id)
                    self._refresh_requested.set()
                    return task
        return None

    def renew_leases(self, tab_id: str, text_ids: Iterable[int]) -> None:
        """Lease `text_ids` to the tab, and let its other leases expire. This also restores leases after a restart."""
        with self._lease_lock:
            self._remove_expired_leases()
            grace_expiry_time = time.monotonic() + self._config.grace_seconds
            for text_id, lease in self._leases.items():
                if lease.tab_id == tab_id:
                    self._leases[text_id] = _Lease(tab_id, min(lease.expiry_time, grace_expiry_time))
            for text_id in text_ids:
                if self._can_lease(text_id, tab_id):
                    self._grant_lease(text_id, tab_id)

    def release_leases(self, tab_id: str, text_ids: Iterable[int]) -> None:
        with self._lease_lock:
            for text_id in text_ids:
                if self._can_lease(text_id, tab_id):
                    self._leases.pop(text_id, None)
        self._refresh_requested.set()

    def retry_refresh(self) -> None:
        self._failure = None
        self._refresh_requested.set()

    def get_state(self, snapshot: Snapshot) -> QueueState:
        batch = self._batch
        failure = self._failure
        return QueueState(
            training=self._is_training,
            failure=failure.message if failure else None,
            settled=not self._is_stale(batch, snapshot.revision),
            round=batch.round if batch else None,
        )

    def _can_lease(self, text_id: int, tab_id: str) -> bool:
        return text_id not in self._leases or self._leases[text_id].tab_id == tab_id

    def _grant_lease(self, text_id: int, tab_id: str) -> None:
        self._leases[text_id] = _Lease(tab_id, time.monotonic() + self._config.lease_seconds)

    def _remove_expired_leases(self) -> None:
        now = time.monotonic()
        self._leases = {text_id: lease for text_id, lease in self._leases.items() if lease.expiry_time > now}

    def _get_unavailable_text_ids(self) -> frozenset[int]:
        """Return the skipped and the leased texts."""
        skipped_text_ids = get_skipped_text_ids(self._workspace)
        with self._lease_lock:
            self._remove_expired_leases()
            return frozenset(skipped_text_ids.union(self._leases))

    def _is_stale(self, batch: TaskBatch | None, revision: int) -> bool:
        """Return whether the project changed, an excluded text became available, or too few tasks are left."""
        if not batch or batch.round.revision != revision:
            return True
        unavailable_ids = self._get_unavailable_text_ids()
        if not batch.excluded_text_ids <= unavailable_ids:
            return True
        available_count = min(
            sum(task.text_id not in unavailable_ids for task in tasks)
            for tasks in (batch.training_tasks, batch.holdout_tasks)
        )
        return available_count < self._config.refill_threshold and unavailable_ids != batch.excluded_text_ids

    def _run_refresh_loop(self) -> None:
        revision = 0
        while not self._is_closed:
            self._refresh_requested.clear()
            try:
                revision = self._workspace.load_snapshot().revision
                # A failed refresh is repeated only on request or after a change.
                failure = self._failure
                has_failed = failure is not None and failure.revision == revision
                if not has_failed and self._is_stale(self._batch, revision):
                    self._refresh_batch()
                    continue
            except CrfalError as error:
                self._failure = _RefreshFailure(revision, str(error))
            self._is_training = False
            self._refresh_requested.wait(self._config.poll_interval_seconds)

    def _refresh_batch(self) -> None:
        self._is_training = True
        config = self._config
        previous_round = self._batch.round if self._batch else None
        round_ = self._worker.run_job(
            update_committee, self._workspace, config.member_count, config.round_size, previous_round
        )
        # Read after the training, during which the leases change.
        excluded_text_ids = self._get_unavailable_text_ids()
        self._batch = self._worker.run_job(
            select_tasks, self._workspace, round_, config.round_size, config.batch_size, excluded_text_ids
        )
        self._failure = None
