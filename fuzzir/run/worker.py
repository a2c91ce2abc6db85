"""What runs in a sandbox's worker process: the target, within its limits."""

import contextlib
import faulthandler
import mmap
import os
import resource
import signal
import sys
import tempfile
import threading
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, Protocol

from fuzzir.errors import template
from fuzzir.run import native_stack, thread_pools
from fuzzir.run.breadcrumb import Breadcrumb
from fuzzir.run.interpreter import interpreter_of
from fuzzir.run.scripts import children_cpu_seconds
from fuzzir_oracles.outcome import Failure, Kind

# Makes the worker print its stack, and end.
SHOW_STACK = signal.SIGALRM
# A timer set to zero never fires.
_SHORTEST_TIMER = 0.001
_LONGEST_HEADLINE = 8192
_SIGNALLING = frozenset({"os.kill", "os.killpg", "signal.pthread_kill"})


class Served(Protocol):
    """A target, or a baseline. Each of its other methods takes a case and the breadcrumb."""

    name: str
    cases_per_worker: int

    def load(self) -> None: ...


def may_have_corrupted(result: object) -> bool:
    return isinstance(result, Failure) and result.kind in (Kind.OUT_OF_BOUNDS, Kind.OUT_OF_MEMORY)


class Server:
    def __init__(self, target: Served, breadcrumb: Breadcrumb, megabytes: int) -> None:
        self._target, self._breadcrumb, self._megabytes = target, breadcrumb, megabytes

    def serve(self, connection: Connection, sink: int, scratch: str) -> NoReturn:
        """Answer requests until the connection ends. Whatever is printed goes to `sink`."""
        try:
            os.setpgid(0, 0)
            os.dup2(sink, 1)
            os.dup2(sink, 2)
            # The handler that it inherited would end it with a status, and hide the signal.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.environ["TMPDIR"] = tempfile.tempdir = scratch
            thread_pools.in_child()
            self._target.load()
            if start_threads := getattr(self._target, "start_threads", None):
                start_threads()
            _confine(self._megabytes)
            self._note_signals_to_self()
            interpreter = interpreter_of(self._target)
            interpreter.start(self._megabytes)
            connection.send(None)
            while True:
                result = self._call(*connection.recv())
                cpu_seconds = time.process_time() + children_cpu_seconds() + interpreter.cpu_seconds
                connection.send((result, cpu_seconds))
        except EOFError:
            os._exit(0)
        except BaseException:
            os.write(2, traceback.format_exc().encode(errors="backslashreplace"))
        finally:
            os._exit(1)  # Never back into the parent's code.

    def _note_signals_to_self(self) -> None:
        """An exit status does not say who sent the signal."""
        pid, thread = os.getpid(), threading.get_ident()

        def note(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _SIGNALLING and arguments[0] in (0, pid, -pid, thread):
                self._breadcrumb.own_signal = arguments[1]

        sys.addaudithook(note)

    def _call(self, method: str, case: object, cpu_seconds: float) -> Any:
        signal.setitimer(signal.ITIMER_PROF, max(cpu_seconds, _SHORTEST_TIMER))
        try:
            return getattr(self._target, method)(case, self._breadcrumb)
        except BaseException as error:  # Neither `sys.exit` nor Rust's panic is an `Exception`.
            return self._raised(error)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def _raised(self, error: BaseException) -> Failure:
        stage, place = self._breadcrumb.read()
        details = "".join(traceback.format_exception(error))
        if isinstance(error, MemoryError):
            return Failure(Kind.OUT_OF_MEMORY, f"out of memory {place}", stage, details=details)
        frame, name = traceback.extract_tb(error.__traceback__)[-1], type(error).__name__
        headline = _headline(str(error)) or frame.line or ""
        origin = f"{Path(frame.filename).stem}.{frame.name}"
        signature = f"{name} in {origin}: {template(headline[:_LONGEST_HEADLINE])[:200]}"
        message = f"{name} {place}: {headline[:300]}"
        whole = f"{name} {place}: {str(error).strip() or headline}"
        return Failure(Kind.INTERNAL_ERROR, message, stage, signature, details, whole_message=whole)


def _headline(message: str) -> str:
    """Its first line, and any that a colon leads on to."""
    lines = []
    for line in filter(None, map(str.strip, message.splitlines())):
        lines.append(line)
        if not line.endswith(":"):
            break
    return " ".join(lines)


def _confine(megabytes: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.disable()
    native_stack.print_on_crash(lambda: faulthandler.enable(2, all_threads=False))
    for number in (signal.SIGPROF, SHOW_STACK):
        signal.signal(number, signal.SIG_DFL)
        faulthandler.register(number, 2, all_threads=False, chain=True)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A lower limit that the user has set stands.
    with contextlib.suppress(ValueError):
        held = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        ceiling = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (held + megabytes * 2**20, ceiling))
