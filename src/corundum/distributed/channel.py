"""This rank's end of an MPI job.

MPI moves data only while it is being called, so a thread does all the calling while kernels run. Within one host there
is no network to wait for, and an MPI thread would only take cores from the kernels: there the sums wait for `finish`.

Before each collective the ranks tell each other what they are about to do. So one that has failed, ended or gone
another way is an error on all the others, where MPI alone would hang or add up the wrong numbers.
"""

import os
import sys
import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from corundum.ir.dtypes import Array, uint64
from corundum.ir.errors import RankError

R = TypeVar("R")

PIECE_BYTES = 2 << 20
"""MPI allocates as much again for each sum, which is several times as slow if that is fresh memory."""
GRACE_SECONDS = 3
"""How long a rank that is dying of an exception waits for the others to end, before it has them killed."""

# A wait spins at first, then naps. Ranks that nap keep each other waiting, so it spins for longer if no kernel runs.
_SHORT_SPIN, _LONG_SPIN, _ALERT_SECONDS = 3e-4, 5e-3, 1.0
_SHORT_NAP, _LONG_NAP = 5e-5, 2e-3


class MpiChannel:
    """Fulfils `Channel`. It is for one thread at a time, and every rank makes the same calls in the same order."""

    def __init__(self, mpi: Any, communicator: Any, local_rank: int, *, overlaps: bool) -> None:
        self.rank: int = communicator.rank
        self.size: int = communicator.size
        self.local_rank, self.has_replicas = local_rank, False
        self._mpi, self._communicator, self._process = mpi, communicator, os.getpid()
        self._overlaps, self._waiting = overlaps, list[tuple[str, Array]]()
        self._computing = False
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
        self._trouble: Exception | None = None
        """What became of a sum that has not been finished yet."""
        self._known: Exception | None = None
        """The latest error that every rank has raised."""
        threading.Thread(target=self._serve, name="corundum-mpi", daemon=True).start()

    def begin_sum(self, label: str, vector: Array) -> None:
        self._computing = True
        self._waiting.append((label, vector))
        if self._overlaps:
            self._send()

    def _send(self) -> None:
        while self._waiting:
            self._submit(partial(self._sum, *self._waiting.pop(0)))

    def finish(self) -> None:
        self._computing = False
        self._send()
        self._submit(self._finish).result()

    def abandon(self, error: BaseException) -> None:
        self._computing, self._waiting = False, []
        if error is not self._known:
            try:
                self._submit(lambda: self._abandon(error)).result()
            except KeyboardInterrupt:  # MPI may still be writing to memory that is about to be freed.
                self._abort()

    def gather(self, label: str, number: int = 0) -> list[int]:
        """Each rank's `number`, of at most 64 bits."""
        return self._submit(lambda: self._announce(f"waits for {label}", number)).result()

    def collect(self, label: str, value: R) -> list[R]:
        """Each rank's `value`, which is small."""
        content = self._mpi.pickle.dumps(value)  # Before the ranks commit themselves, as it may fail.

        def send() -> Any:
            self._announce(f"waits for {label}")
            return self._communicator.allgather(content)

        return [self._mpi.pickle.loads(each) for each in self._submit(send).result()]

    def broadcast(self, label: str, value: R) -> R:
        """Rank 0's `value`."""
        content = self._mpi.pickle.dumps(value) if self.rank == 0 else b""

        def send() -> Array:
            length = self._announce(f"waits for {label}", len(content))[0]
            message = np.empty(length, np.uint8) if self.rank else np.frombuffer(content, np.uint8)
            for piece in _pieces(message):
                self._wait(self._communicator.Ibcast(piece))
            return message

        message = self._submit(send).result()
        return self._mpi.pickle.loads(message) if self.rank else value

    def leave(self) -> None:
        """Wait until every rank is at its exit. Any that wants something of this one meanwhile gets an error."""
        if os.getpid() != self._process or self._mpi.Is_finalized():
            return
        error = getattr(sys, "last_value", None)  # Python has printed it.
        try:
            self._submit(lambda: self._leave(error)).result(None if error is None else GRACE_SECONDS)
        except (TimeoutError, KeyboardInterrupt):
            self._abort()

    def _abort(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        self._mpi.COMM_WORLD.Abort(1)

    def _submit(self, task: Callable[[], R]) -> Future[R]:
        if os.getpid() != self._process:
            raise RankError("Only a rank itself can talk to the others, and this process was forked from one.")
        future = Future[R]()
        self._tasks.put((task, future))
        return future

    # The rest runs on the channel's thread.

    def _serve(self) -> None:
        while True:
            _fulfil(*self._tasks.get())

    def _sum(self, label: str, vector: Array) -> None:
        if self._trouble is None:
            try:
                self._announce(f"sums {label} ({vector.dtype}[{vector.size}])")
                for piece in _pieces(vector):
                    self._wait(self._communicator.Iallreduce(self._mpi.IN_PLACE, piece))
            except Exception as error:
                self._trouble = error

    def _finish(self) -> None:
        self._known, self._trouble = self._trouble, None
        if self._known:
            raise self._known
        self._announce("has no more to sum")

    def _abandon(self, error: BaseException) -> None:
        if self._trouble is None:  # Or else the others have given up this step already.
            with suppress(RankError):
                self._announce("has failed", cause=error)
        self._trouble = None

    def _leave(self, error: BaseException | None) -> None:
        while True:
            with suppress(RankError):
                self._announce("has ended", cause=error)
                return

    def _announce(self, action: str, number: int = 0, cause: BaseException | None = None) -> list[int]:
        """Each rank's `number`, if all are at the same `action`."""
        own, table = np.array([zlib.crc32(action.encode()), number], uint64), np.empty((self.size, 2), uint64)
        self._wait(self._communicator.Iallgather(own, table))
        actions, numbers = table.T.tolist()
        if len(set(actions)) == 1:
            return list(numbers)
        because = "" if cause is None else f" ({type(cause).__name__}: {cause})"
        reports = self._communicator.allgather((action, because))
        self._known = RankError(_disagreement(self.rank, reports))
        raise self._known

    def _wait(self, request: Any) -> None:
        """MPI's own wait would keep a core busy."""
        start = time.perf_counter()
        while not request.Test():
            waited = time.perf_counter() - start
            if waited > (_SHORT_SPIN if self._computing else _LONG_SPIN):
                time.sleep(_SHORT_NAP if waited < _ALERT_SECONDS else _LONG_NAP)


def _fulfil(task: Callable[[], R], future: Future[R]) -> None:
    try:
        future.set_result(task())
    except Exception as error:
        future.set_exception(error)


def _pieces(vector: Array) -> list[Array]:
    return np.array_split(vector, max(vector.nbytes // PIECE_BYTES, 1))


def _disagreement(rank: int, reports: list[tuple[str, str]]) -> str:
    own = reports[rank][0]
    others = [other for other, (action, _) in enumerate(reports) if action != own]
    other = next((other for other in others if reports[other][1]), others[0])  # One that knows why, if there is one.
    action, because = reports[other]
    advice = "" if because else " All ranks must make the same calls, with the same model and number of batches."
    return f"Rank {rank} {own}, but rank {other} {action}{because}.{advice}"
