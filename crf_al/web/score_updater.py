"""Keeps the review page's F1 scores and stopping advice current, without delaying the task queue."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Hashable

from crf_al.errors import CrfalError
from crf_al.project.scoring import Scorer, update_scores
from crf_al.project.workspace import Workspace
from crf_al.web.worker import Worker

_POLL_INTERVAL_SECONDS = 0.5


class ScoreUpdater:
    """A thread that computes missing scores in `worker`, once `is_ready` returns True."""

    def __init__(self, workspace: Workspace, worker: Worker, is_ready: Callable[[], bool]) -> None:
        self._workspace = workspace
        self._worker = worker
        self._is_ready = is_ready
        self._closed = threading.Event()
        self._attempted_key: Hashable = None

    def start_updating(self) -> None:
        threading.Thread(target=self._run_update_loop, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run_update_loop(self) -> None:
        duration_seconds = 0.0
        # Pausing for as long as the last update took limits the updates to half of one core.
        while not self._closed.wait(max(_POLL_INTERVAL_SECONDS, duration_seconds)):
            start_time = time.monotonic()
            # The page reports the failure of the committee's training, which has the same inputs.
            with contextlib.suppress(CrfalError):
                if self._is_ready():
                    self._update_scores()
            duration_seconds = time.monotonic() - start_time

    def _update_scores(self) -> None:
        scorer = Scorer(self._workspace, self._workspace.load_snapshot())
        if scorer.key == self._attempted_key:
            return
        self._attempted_key = scorer.key
        if scorer.needs_estimate() or scorer.needs_gold_score():
            self._worker.run_job(update_scores, self._workspace)
