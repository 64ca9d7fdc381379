"""Work that runs ahead of its consumer: in threads, each of which may hand it on to a process."""

import signal
import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from itertools import islice
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from multiprocessing.util import Finalize
from pickle import PicklingError
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from corundum.backends.cpu import set_num_threads
from corundum.ir.errors import CorundumError

Task = TypeVar("Task")
Result = TypeVar("Result")


class WorkerError(CorundumError, RuntimeError):
    """A DataLoader's worker process died or could not start. Also the cause, with its traceback, of what one raised."""


def run_ahead(
    work: Callable[[Task], Result], tasks: Iterable[Task], threads: int, depth: int
) -> Generator[Result, None, None]:
    """The result of each task, in order, with the next `depth` under way."""
    executor, waiting = ThreadPoolExecutor(threads, "corundum-data"), iter(tasks)
    try:
        pending = deque(executor.submit(work, task) for task in islice(waiting, depth))
        while pending:
            pending.extend(executor.submit(work, task) for task in islice(waiting, 1))
            yield pending.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)  # A thread ends with the task that it is on.


class _Worker(NamedTuple):
    process: BaseProcess
    connection: Connection


class _Failure(NamedTuple):
    error: BaseException | None
    """None if it cannot be pickled."""
    traceback: str


class Processes:
    """Processes that each hold a copy of `work`. A call has an idle one do a task, and threads may call at once.

    Each has a pipe to itself, so its death ends the wait for it, even halfway through an answer. The standard pools
    share one pipe, and hang then.
    """

    def __init__(
        self, work: Callable[[Any], Any], count: int, context: Any, prepare: Callable[[int], None] | None
    ) -> None:
        workers: list[_Worker] = []
        self._idle = SimpleQueue[_Worker]()
        self._reaping = threading.RLock()
        """Of two threads that join a process at once, one would return before the process is known to have ended."""
        # This also runs when the object is dropped or Python exits, but never in a forked child.
        self.close = Finalize(self, _kill, (workers, self._reaping), exitpriority=0)
        for number in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(work, prepare, number, theirs, ours), daemon=True)
            try:
                process.start()
            except (PicklingError, AttributeError, TypeError) as error:
                raise WorkerError(
                    f"The dataset and collate_fn cannot be pickled for a worker process ({error}). "
                    "Define them at the top level of a module, or use num_workers=0."
                ) from error
            theirs.close()
            workers.append(_Worker(process, ours))
            self._idle.put(workers[-1])

    def __call__(self, task: Any) -> Any:
        process, connection = worker = self._idle.get()
        try:
            connection.send(task)
            answer = connection.recv()
        except (EOFError, OSError):
            with self._reaping:
                raise WorkerError(_exit_message(process)) from None
        finally:
            self._idle.put(worker)
        if not isinstance(answer, _Failure):
            return answer
        cause = WorkerError(f"In a DataLoader's worker process:\n{answer.traceback}")
        if answer.error is None:
            raise cause
        raise answer.error from cause


def _kill(workers: list[_Worker], reaping: AbstractContextManager[Any]) -> None:
    for process, _ in workers:
        process.kill()
    with reaping:
        for process, _ in workers:
            process.join()


def _exit_message(process: BaseProcess) -> str:
    process.join(5)
    code = process.exitcode
    if code is not None and code < 0:
        fate = f"was ended by signal {-code} ({signal.strsignal(-code)}). The system may have run out of memory"
    else:
        fate = f'exited with code {code}. Except on Linux, a script must train under `if __name__ == "__main__":`'
    return f"A DataLoader's worker process {fate}. With num_workers=0 the dataset is read in this process."


def _serve(
    work: Callable[[Any], Any],
    prepare: Callable[[int], None] | None,
    number: int,
    connection: Connection,
    parents_end: Connection,
) -> None:
    parents_end.close()  # Or the pipe would stay open after the parent's death.
    for ending in (signal.SIGINT, signal.SIGTERM):  # These go to a whole job, whose parent may want to save first.
        signal.signal(ending, signal.SIG_IGN)
    set_num_threads(1)
    with suppress(EOFError, OSError):
        while True:
            task = connection.recv()
            try:
                if prepare:
                    prepare(number)
                    prepare = None
                answer = ForkingPickler.dumps(work(task))
            except Exception as error:
                answer = ForkingPickler.dumps(_Failure(_if_picklable(error), traceback.format_exc()))
            connection.send_bytes(answer)


def _if_picklable(error: Exception) -> Exception | None:
    try:
        ForkingPickler.loads(ForkingPickler.dumps(error))
    except Exception:
        return None
    return error
