"""A pool on Dask distributed. Jobs and answers travel as messages, so no disk is shared."""

import contextlib
import logging
import pickle
import queue
import time
import uuid
from collections.abc import Iterator
from typing import Any, Self

from fuzzir.errors import HarnessError, UsageError
from fuzzir.processes import remote
from fuzzir.processes.pool import End, Handler

_CONNECT_SECONDS = 20
_COUNT_INTERVAL = 2.0
# One job runs while the next is on its way.
_JOBS_PER_THREAD = 2


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install 'fuzzir[dask]'") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"no scheduler at {address}: {error}") from None
    try:
        yield client
    finally:
        with contextlib.suppress(Exception):  # The scheduler may be gone.
            client.close(timeout=5)


class ClusterPool:
    is_local = False

    def __init__(self, client: Any, handler: Handler) -> None:
        self._client, self._token = client, uuid.uuid4().hex
        self._handler = pickle.dumps(handler)
        self._jobs: dict[Any, Any] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._size, self._counted_at = 1, -_COUNT_INTERVAL

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # If the scheduler is gone, the drivers end of their own accord once they are idle.
        with contextlib.suppress(Exception):
            if self._client.status == "running":
                self._client.cancel(list(self._jobs))
                self._client.run(remote.dismiss, self._token, on_error="ignore")

    @property
    def size(self) -> int:
        """Workers may come and go."""
        if time.monotonic() - self._counted_at > _COUNT_INTERVAL:
            with self._reaching():
                self._size = max(sum(self._client.nthreads().values()), 1)
            self._counted_at = time.monotonic()
        return self._size

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < _JOBS_PER_THREAD * self.size

    def submit(self, job: Any) -> None:
        with self._reaching():
            arguments = self._token, self._handler, pickle.dumps(job)
            future = self._client.submit(remote.run_job, *arguments, pure=False)
        self._jobs[future] = job
        future.add_done_callback(self._finished.put)

    def poll(self, seconds: float) -> Iterator[tuple[Any, Any]]:
        try:
            future = self._finished.get(timeout=seconds)
        except queue.Empty:
            return
        with self._reaching():
            try:
                answers = list(map(pickle.loads, future.result(timeout=0.1 + seconds)))
            except TimeoutError:
                # Its worker died holding the result, and Dask is running the job again.
                self._finished.put(future)
                return
            except Exception as error:
                if type(error).__name__ != "KilledWorker":
                    raise
                answers = [End.LOST]
        job = self._jobs.pop(future)
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
            yield job, answer

    def interrupt(self) -> None:
        """Batches are short, and a triage that is cut off waits for the next start."""

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise HarnessError(f"the cluster failed, and --resume goes on: {cause}") from None
