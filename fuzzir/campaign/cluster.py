"""A pool on Dask distributed. Jobs and answers travel as messages, so no disk is shared.

Workers run what the coordinator sends them. The coordinator takes only data from the cluster.
"""

import contextlib
import logging
import pickle
import queue
import time
import types
import uuid
from collections.abc import Iterator
from typing import Any, Self

from fuzzir.campaign.answers import read_answers
from fuzzir.errors import HarnessError, UsageError, install_hint
from fuzzir.run import remote
from fuzzir.run.pool import End, Handler

# How long the scheduler may take to answer.
_SCHEDULER_SECONDS = 20.0
# How long a campaign waits without a live worker, for one to start or restart.
_WORKER_SECONDS = 30.0
# Dask's workers send a heartbeat every 0.5 to 5 seconds.
_HEARTBEAT_SECONDS = 10.0
_RESULT_SECONDS = _CLOSING_SECONDS = 5.0
_COUNT_INTERVAL = 2.0
# One job runs while the next is on its way.
_JOBS_PER_THREAD = 2
_TLS_SETTINGS = "Dask's settings distributed.comm.tls.ca-file, .client.cert and .client.key"


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """A Dask client. From here on, Dask unpickles nothing in this process."""
    try:
        import distributed
    except ImportError:
        raise UsageError(f"--scheduler needs Dask: {install_hint('dask')}") from None
    # Dask logs a traceback for each failure that we report in one line.
    logging.disable()
    _stop_unpickling()

    class Client(distributed.Client):  # type: ignore[misc]
        def __del__(self) -> None:
            """Dask would close one that never connected as Python exits, and hang on it."""

    try:
        client = Client(
            address, timeout=_SCHEDULER_SECONDS, set_as_default=False, deserializers=["msgpack"]
        )
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(_why_not_connected(address, error)) from None
    try:
        # Or any worker or client could write to our terminal.
        for topic in ("print", "warn"):
            client.unsubscribe_topic(topic)
        yield client
    finally:
        with contextlib.suppress(Exception):  # The scheduler may be gone.
            client.close(timeout=_CLOSING_SECONDS)


def _stop_unpickling() -> None:
    """Have Dask take every pickle that it receives for None.

    Whatever its `deserializers` are, a client unpickles a task's exception, its result's type,
    warnings, and any part of a message that is marked as a pickle. No setting turns that off.
    """
    import distributed
    from distributed.protocol.serialize import dask_dumps, register_serialization_family

    def ignore(*_: object, **__: object) -> None:
        return None

    inert = types.SimpleNamespace(**vars(pickle) | {"loads": ignore})
    distributed.protocol.pickle.pickle = distributed.client.pickle = inert
    # This family begins by unpickling a class, and would break the connection without it.
    register_serialization_family("dask", dask_dumps, ignore)


def _why_not_connected(address: str, error: Exception) -> str:
    if not address.startswith("tls://"):
        return f"no scheduler at {address}: {_described(error)}"
    # It is how Dask says that it has no certificate.
    if isinstance(error, TypeError):
        return f"{address} needs a certificate: set {_TLS_SETTINGS}"
    return f"no TLS connection to {address}; check it and {_TLS_SETTINGS}: {_described(error)}"


def _described(error: BaseException) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def _failure(reason: str) -> HarnessError:
    return HarnessError(f"{reason}; what was found is kept, and --resume goes on")


class ClusterPool:
    """Raises `HarnessError` if the scheduler is lost, or if jobs are left with no worker."""

    is_local = False

    def __init__(self, client: Any, handler: Handler) -> None:
        self._client, self._token = client, uuid.uuid4().hex
        self._handler = pickle.dumps(handler)
        self._jobs: dict[Any, Any] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads = 0
        # The scheduler's time of each running worker's last heartbeat.
        self._heartbeats: set[float] = set()
        self._has_had_worker = False
        self._counted_at = self._heard_at = time.monotonic()

    def __enter__(self) -> Self:
        self._count_workers()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        client = self._client
        try:
            if error_type is None and self._jobs:
                self._count_workers()
                if not self._threads or self._seconds_of_silence > _HEARTBEAT_SECONDS:
                    raise self._no_workers()
        finally:
            # If the scheduler is gone, the drivers end of their own accord once they are idle.
            with contextlib.suppress(HarnessError):
                self._ask(client.cancel, list(self._jobs), is_closing=True)
                self._ask(client.run, remote.dismiss, self._token, is_closing=True)

    @property
    def size(self) -> int:
        """Workers may come and go."""
        return max(self._threads, 1)

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < _JOBS_PER_THREAD * self.size

    def submit(self, job: Any) -> None:
        arguments = self._token, self._handler, pickle.dumps(job)
        with self._reaching():
            future = self._client.submit(remote.run_job, *arguments, pure=False)
        self._jobs[future] = job
        future.add_done_callback(self._finished.put)

    def poll(self, seconds: float) -> Iterator[tuple[Any, Any]]:
        if time.monotonic() - self._counted_at > _COUNT_INTERVAL:
            self._count_workers()
            if self._seconds_of_silence > _WORKER_SECONDS:
                raise self._no_workers()
        try:
            future = self._finished.get(timeout=seconds)
        except queue.Empty:
            return
        if answers := self._answers(future):
            job = self._jobs.pop(future)
            for answer in answers:
                yield job, answer
        else:
            future.add_done_callback(self._finished.put)

    def interrupt(self) -> None:
        """Batches are short, and a triage that is cut off waits for the next start."""

    def _answers(self, future: Any) -> list[Any]:
        """Empty if the worker died holding the result, and Dask is running the job again."""
        if future.status == "error":
            if text := self._error_text(future.key):
                raise _failure(f"the cluster could not run a job: {text!s:.300}")
            return [End.LOST]
        if not future.done():
            return []
        with self._reaching():
            try:
                lines = future.result(timeout=_RESULT_SECONDS)
            except TimeoutError:
                return []
        return read_answers(self._jobs[future], lines)

    def _error_text(self, key: str) -> object:
        """The exception was not unpickled, but the scheduler has its text, unless workers died."""

        # Local, so that it travels by value, even to a scheduler that has no fuzzir.
        def look_up(dask_scheduler: Any) -> object:
            if key not in dask_scheduler.tasks:
                return "the scheduler refused it; does it have the same fuzzir?"
            return dask_scheduler.tasks[key].exception_text

        return self._ask(self._client.run_on_scheduler, look_up)

    def _count_workers(self) -> None:
        scheduler = self._client.scheduler
        workers = self._ask(lambda: scheduler.identity(n_workers=-1))["workers"].values()
        running = [worker for worker in workers if worker["status"] == "running"]
        heartbeats = {worker["last_seen"] for worker in running}
        self._counted_at = time.monotonic()
        # A machine that has frozen or dropped off the network stays on the list for minutes.
        if heartbeats - self._heartbeats:
            self._heard_at, self._has_had_worker = self._counted_at, True
        self._threads, self._heartbeats = sum(each["nthreads"] for each in running), heartbeats

    @property
    def _seconds_of_silence(self) -> float:
        return self._counted_at - self._heard_at

    def _no_workers(self) -> HarnessError:
        reason = "lost all its workers" if self._has_had_worker else "has no worker"
        return _failure(f"the cluster {reason}, and none came in {self._seconds_of_silence:.0f} s")

    def _ask(self, request: Any, *arguments: object, is_closing: bool = False) -> Any:
        """Call one of the client's methods, which would otherwise wait for ever for a reply."""
        seconds = _CLOSING_SECONDS if is_closing else _SCHEDULER_SECONDS
        with self._reaching():
            return self._client.sync(request, *arguments, callback_timeout=seconds)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        if self._client.status != "running":
            raise _failure("the connection to the scheduler was lost")
        try:
            yield
        except Exception as error:
            raise _failure(f"a request to the scheduler failed: {_described(error)}") from None
