"""Runs a target in a worker process, so that a crash or a hang costs one case and no more.

The worker lives for many cases, since a fork costs as much as a case. It works on one case at a
time, and leaves word of which, so whatever happens to it is charged to the right one.
"""

import contextlib
import faulthandler
import mmap
import os
import re
import resource
import select
import shutil
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from fuzzir.case import Case
from fuzzir.errors import HarnessError, template
from fuzzir.processes import pickling
from fuzzir.processes.breadcrumb import NO_CASE, Breadcrumb
from fuzzir.processes.cores import on_this_core
from fuzzir.processes.pool import end_with_parent
from fuzzir.processes.scripts import children_cpu_seconds, run_script
from fuzzir.targets.protocol import Adapter, Stepwise
from fuzzir_oracles.outcome import Failure, Kind

# The signature of a case that `Sandbox.gives_up` stopped. It may have been slow, and no more.
CUT_SHORT = "cut short"

_OUTPUT_KEPT = 8192
# A limit on CPU time is fair on a busy machine. This looser one catches a worker that sleeps.
_WALL_FACTOR = 4
_LOADING_SECONDS, _STARTING_SECONDS = 300.0, 30.0
_POLL_SECONDS = 0.25
# A timer set to zero never fires.
_SHORTEST_TIMER = 0.001
_GONE = EOFError, ConnectionError
_ASLEEP = "asleep"
_TIMERS = {signal.ITIMER_PROF: signal.SIGPROF, signal.ITIMER_REAL: signal.SIGALRM}


@dataclass(frozen=True)
class Limits:
    """For one case: CPU seconds, and megabytes beyond what the worker starts with."""

    seconds: float = 20.0
    megabytes: int = 4096


class _Request(NamedTuple):
    case: Case
    # The limits on CPU time and on idle time.
    seconds: float
    idle: float


class _Paused(NamedTuple):
    number: int
    steps: Generator[None, None, Any]
    seconds_left: float
    place: bytes


class _GivenUpError(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


@dataclass
class _Worker:
    pid: int
    connection: Connection
    output: int
    cases: int = 0
    cpu_seconds: float = 0.0
    # The end of what it wrote since it was last asked for something.
    printed: bytes = b""

    def answer(self, seconds: float) -> Any:
        """Raises `TimeoutError` after that long, and one of `_GONE` if the worker has ended."""
        deadline, watch = time.monotonic() + seconds, select.poll()
        watch.register(self.connection, select.POLLIN)
        watch.register(self.output, select.POLLIN)
        while (left := deadline - time.monotonic()) > 0:
            ready = dict(watch.poll(left * 1000))
            if self.output in ready:
                self.read_output()
            if self.connection.fileno() in ready:
                return self.connection.recv()
        raise TimeoutError

    def read_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self.printed = (self.printed + os.read(self.output, 2**16))[-_OUTPUT_KEPT:]


class Sandbox:
    def __init__(self, target: Adapter, limits: Limits) -> None:
        self._target, self._limits = target, limits
        self._breadcrumb = Breadcrumb()
        self._worker: _Worker | None = None
        self._past_cpu_seconds = 0.0
        # Of the last worker that ended.
        self._queued_seconds = 0.0
        self._scratch: str | None = None
        self.workers_started = 0
        # Asked while a call waits, with the seconds that the running case has taken. True ends it.
        self.gives_up: Callable[[float], bool] = lambda _: False

    @property
    def cpu_seconds(self) -> float:
        return self._past_cpu_seconds + (self._worker.cpu_seconds if self._worker else 0.0)

    def sharing_core(self) -> contextlib.AbstractContextManager[None]:
        """Around a run of quick calls."""
        return on_this_core(lambda: self._worker.pid if self._worker else None)

    def call(self, method: str, case: Case, *, seconds: float | None = None) -> Any:
        """What the target's method returns, or the `Failure` that it meets.

        `seconds` is another limit on CPU time for this call. That on idle time is never lowered.
        """
        request = self._request(case, self._limits.seconds if seconds is None else seconds)
        # The clock also runs out when the machine sleeps or the job is suspended.
        if not _is_asleep(result := self._call(method, [request])[0]):
            return result
        # And on a crowded machine, where the worker spends the time waiting for a core.
        while _is_asleep(result := self._call(method, [request])[0]):
            if self._queued_seconds < request.idle / 2:
                break
            request = request._replace(idle=2 * request.idle)
        return result

    def call_together(self, method: str, cases: Sequence[tuple[Case, float]]) -> dict[int, Any]:
        """For a method that is a generator. The cases, each with its CPU time, take steps in turn.

        Gives results by position. Once the worker ends, the cases that lack one are left to `call`.
        A death that cannot be charged to one of them is given under `NO_CASE`.
        """
        results = self._call(method, [self._request(*each) for each in cases])
        return {number: each for number, each in results.items() if _is_its_own(each)}

    def _request(self, case: Case, seconds: float) -> _Request:
        limit = max(seconds, _SHORTEST_TIMER)
        return _Request(case, limit, _WALL_FACTOR * max(limit, self._limits.seconds))

    def _call(self, method: str, requests: Sequence[_Request]) -> dict[int, Any]:
        worker = self._worker or self._start()
        self._breadcrumb.clear()
        worker.printed = b""
        try:
            worker.connection.send_bytes(pickling.dumps((method, requests)))
            answer = self._await_answer(worker, 1.25 * sum(each.idle for each in requests))
        except _GONE:
            worker.read_output()
            return self._casualty(self._reap(worker), worker.printed, requests)
        except TimeoutError:
            self.close()
            return self._casualty(-signal.SIGALRM, worker.printed, requests)
        except _GivenUpError as end:
            self.close()
            stage, place = self._breadcrumb.read()
            message = f"still running after {end.seconds:.3g} seconds, when time ran out, {place}"
            failure = Failure(Kind.TIMEOUT, message, stage, CUT_SHORT)
            return {self._breadcrumb.case if requests[1:] else 0: failure}
        except BaseException:
            self.close()  # Its answer would be taken for the next case's.
            raise
        results, worker.cpu_seconds = dict(answer[0]), answer[1]
        worker.cases += len(requests)
        is_spent = worker.cases >= self._target.cases_per_worker
        if is_spent or any(map(_may_have_corrupted, results.values())):
            self.close()
        return results

    def _await_answer(self, worker: _Worker, seconds: float) -> Any:
        taken: dict[int, float] = {}
        while sum(taken.values()) < seconds:
            started = time.monotonic()
            with contextlib.suppress(TimeoutError):
                return worker.answer(_POLL_SECONDS)
            number = self._breadcrumb.case
            taken[number] = taken.get(number, 0.0) + time.monotonic() - started
            if self.gives_up(taken[number]):
                raise _GivenUpError(taken[number])
        raise TimeoutError

    def close(self) -> None:
        """End the worker. The next call starts a fresh one."""
        if worker := self._worker:
            self._reap(worker)

    def dispose(self) -> None:
        """End the worker, and remove whatever files the target left."""
        self.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch = None

    def run_script(
        self, files: Mapping[str, str | bytes], *, hangs: bool = False
    ) -> tuple[int, str]:
        """The exit status and the output of repro.py, in an interpreter of its own."""
        before = children_cpu_seconds()
        limit = self._limits.seconds
        seconds = limit if hangs else _WALL_FACTOR * limit + _STARTING_SECONDS
        status, output = run_script(files, self._scratch_folder(), seconds)
        self._past_cpu_seconds += children_cpu_seconds() - before
        return status, without_folders(output)[-_OUTPUT_KEPT:]

    def _scratch_folder(self) -> str:
        self._scratch = self._scratch or tempfile.mkdtemp(prefix="fuzzir-")
        return self._scratch

    def _start(self) -> _Worker:
        scratch = self._scratch_folder() if self._target.is_external else None
        ours, theirs = Pipe()
        output, sink = os.pipe()
        parent = os.getpid()
        if (pid := os.fork()) == 0:
            end_with_parent(parent, signal.SIGKILL)
            ours.close()
            os.close(output)
            self._serve(theirs, sink, scratch)
        theirs.close()
        os.close(sink)
        os.set_blocking(output, False)
        self._worker = worker = _Worker(pid, ours, output)
        self.workers_started += 1
        try:
            self._await_loading(worker)
        except BaseException:
            self.close()
            raise
        return worker

    def _await_loading(self, worker: _Worker) -> None:
        """A compiler that cannot even be imported is no finding."""
        with contextlib.suppress(TimeoutError, *_GONE):
            worker.answer(_LOADING_SECONDS)
            return
        worker.read_output()
        last_line = worker.printed.decode(errors="replace").strip().rpartition("\n")[2]
        raise HarnessError(f"{self._target.name} did not load: {last_line or 'it gave no reason'}")

    def _reap(self, worker: _Worker) -> int:
        # With its children, such as a C++ compiler. One already on its way out keeps its status.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, signal.SIGKILL)
        os.kill(worker.pid, signal.SIGKILL)
        # A wait is counted only once it is over, and the count goes with the process.
        os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
        self._queued_seconds = _queued_seconds(worker.pid)
        _, status, usage = os.wait4(worker.pid, 0)
        self._worker = None
        self._past_cpu_seconds += usage.ru_utime + usage.ru_stime
        worker.connection.close()
        os.close(worker.output)
        return os.waitstatus_to_exitcode(status)

    def _casualty(self, code: int, output: bytes, requests: Sequence[_Request]) -> dict[int, Any]:
        number = self._breadcrumb.case if requests[1:] else 0
        running = requests if number == NO_CASE else [requests[number]]
        seconds, idle = sum(each.seconds for each in running), min(each.idle for each in running)
        return {number: self._death(code, output, seconds, idle)}

    def _death(self, code: int, output: bytes, seconds: float, idle: float) -> Failure:
        stage, place = self._breadcrumb.read()
        details = without_folders(output.decode(errors="replace")).strip()
        if -code == signal.SIGALRM:
            message = f"no result after {idle:g} idle seconds, {place}"
            return Failure(Kind.TIMEOUT, message, stage, _ASLEEP, details)
        if -code == signal.SIGPROF:
            message = f"no result within {seconds:g} CPU seconds, {place}"
            return Failure(Kind.TIMEOUT, message, stage, details=details)
        # Only the system's out-of-memory killer is known to send SIGKILL.
        if -code == signal.SIGKILL or re.search("out of memory|bad_alloc", details):
            return Failure(Kind.OUT_OF_MEMORY, f"out of memory {place}", stage, details=details)
        names = {each.value: each.name for each in signal.Signals}
        cause = names.get(-code, f"signal {-code}") if code < 0 else f"exit status {code}"
        return Failure(Kind.CRASH, f"{cause} {place}", stage, cause, details)

    def _serve(self, connection: Connection, sink: int, scratch: str | None) -> NoReturn:
        try:
            os.setpgid(0, 0)
            os.dup2(sink, 1)
            os.dup2(sink, 2)
            if scratch:
                os.environ["TMPDIR"] = tempfile.tempdir = scratch
            self._target.load()
            _confine(self._limits)
            connection.send(None)
            while True:
                results = self._take_turns(*connection.recv())
                for timer in _TIMERS:
                    signal.setitimer(timer, 0)
                cpu_seconds = time.process_time() + children_cpu_seconds()
                connection.send_bytes(pickling.dumps((results, cpu_seconds)))
        except EOFError:
            os._exit(0)
        except BaseException:
            os.write(2, traceback.format_exc().encode())
        finally:
            os._exit(1)  # Never back into the parent's code.

    def _take_turns(self, method: str, requests: Sequence[_Request]) -> dict[int, Any]:
        results, blank = {}, self._breadcrumb.save()
        waiting = [
            _Paused(number, self._steps(method, each.case), each.seconds, blank)
            for number, each in enumerate(requests)
        ]
        while waiting:
            turns, waiting = waiting, []
            for number, steps, seconds_left, place in turns:
                self._breadcrumb.resume(number, place)
                _set_timers(seconds_left, requests[number].idle)
                started = time.process_time()
                try:
                    next(steps)
                except StopIteration as end:
                    results[number] = _public(end.value)
                    if _may_have_corrupted(end.value):
                        waiting = []
                        break
                else:
                    seconds_left -= time.process_time() - started
                    waiting.append(_Paused(number, steps, seconds_left, self._breadcrumb.save()))
            self._breadcrumb.resume(NO_CASE, self._breadcrumb.save())
            if waiting[1:]:
                self._share_work(waiting, min(each.idle for each in requests))
        return results

    def _share_work(self, waiting: Sequence[_Paused], idle: float) -> None:
        """A failure here is no case's own. The case that caused it will meet it again alone."""
        assert isinstance(self._target, Stepwise)
        _set_timers(sum(each.seconds_left for each in waiting), idle)
        with contextlib.suppress(Exception):
            self._target.between_steps()

    def _steps(self, method: str, case: Case) -> Generator[None, None, Any]:
        try:
            result = getattr(self._target, method)(case, self._breadcrumb)
            return (yield from result) if isinstance(result, Generator) else result
        except Exception as error:
            # A generator passes a `StopIteration` on inside an error that says nothing of its own.
            cause = error.__cause__ if type(error) is RuntimeError else None
            return self._raised(cause if isinstance(cause, StopIteration) else error)

    def _raised(self, error: Exception) -> Failure:
        stage, place = self._breadcrumb.read()
        details = "".join(traceback.format_exception(error))
        if isinstance(error, MemoryError):
            return Failure(Kind.OUT_OF_MEMORY, f"out of memory {place}", stage, details=details)
        frame, name = traceback.extract_tb(error.__traceback__)[-1], type(error).__name__
        headline = _headline(str(error)) or frame.line or ""
        origin = f"{Path(frame.filename).stem}.{frame.name}"
        signature = f"{name} in {origin}: {template(headline[:_OUTPUT_KEPT])[:200]}"
        message = f"{name} {place}: {headline[:300]}"
        return Failure(Kind.INTERNAL_ERROR, message, stage, signature, details)


def _headline(message: str) -> str:
    """Its first line, and any that a colon leads on to."""
    lines = []
    for line in filter(None, map(str.strip, message.splitlines())):
        lines.append(line)
        if not line.endswith(":"):
            break
    return " ".join(lines)


def _set_timers(seconds: float, idle: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, max(seconds, _SHORTEST_TIMER))
    signal.setitimer(signal.ITIMER_REAL, idle)


def _confine(limits: Limits) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.disable()
    faulthandler.enable(2, all_threads=False)
    for number in _TIMERS.values():
        signal.signal(number, signal.SIG_DFL)
        faulthandler.register(number, 2, all_threads=False, chain=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Only Linux has this file, and only there does the limit work.
    with contextlib.suppress(OSError, ValueError):
        held = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        ceiling = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (held + limits.megabytes * 2**20, ceiling))


def _queued_seconds(pid: int) -> float:
    """How long it has been ready to run with no core to run on. Only Linux says."""
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    return 0.0


def _is_asleep(result: object) -> bool:
    return isinstance(result, Failure) and result.signature == _ASLEEP


def _is_its_own(result: object) -> bool:
    """Cases together share the worker's memory, and a sleeper deserves a second try."""
    is_crowded = isinstance(result, Failure) and result.kind == Kind.OUT_OF_MEMORY
    return not (is_crowded or _is_asleep(result))


def _may_have_corrupted(result: object) -> bool:
    return isinstance(result, Failure) and result.kind in (Kind.OUT_OF_BOUNDS, Kind.OUT_OF_MEMORY)


def _public(result: object) -> object:
    if not isinstance(result, Failure):
        return result
    message, details = without_folders(result.message), without_folders(result.details)
    return replace(result, message=message, details=details[-_OUTPUT_KEPT:])


def without_folders(text: str) -> str:
    """Reports get pasted in public, and say nothing of the machine's folders."""
    start = r"(?<![\w.:/)\]])/(?:[\w.+-]+/)*"
    text = re.sub(start + r"(?:(?:site|dist)-packages|fuzzir-\w{8}(?:/repro-\w+)?)/", "", text)
    return re.sub(start + r"([\w.+-]+/[\w.+-]+)", r"\1", text)
