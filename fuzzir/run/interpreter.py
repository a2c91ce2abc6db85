"""The Python interpreter in which a compiler runs: fuzzir's own, or the one that --python names.

An adapter hands it functions to call. Another interpreter runs them in a child of the worker, and
the worker shares that child's fate: it raises what the child raised, and dies as the child died.
So the sandbox sees no difference. Such a function must be in a file that imports nothing of
fuzzir's, and runs on Python 3.9.
"""

import contextlib
import faulthandler
import functools
import inspect
import operator
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

import numpy as np

from fuzzir.errors import UsageError
from fuzzir.run.exceptions import ORIGINAL, rebuilt
from fuzzir.run.guest import executor, messages
from fuzzir.run.guest.packages import python_and_numpy

_T = TypeVar("_T")

_OLDEST = 3, 9
# Any Python can parse it. It leaves the current folder off the path, as a script would.
_START = f"""\
import sys
if sys.version_info < {_OLDEST}:
    sys.exit("it is Python %d.%d, and %d.%d is the oldest that works" % (
        sys.version_info[:2] + {_OLDEST}))
sys.path[:] = [sys.argv[1]] + [each for each in sys.path if each]
from guest.executor import main
del sys.path[0]
main(int(sys.argv[2]))
"""
# They are meant for fuzzir's interpreter, and could give two others the same compiler.
_NOT_INHERITED = "PYTHONPATH", "PYTHONHOME"
_ASKING_SECONDS = 120.0
_POLL_MILLISECONDS = 250
_SHORTEST_TIMER = 0.001


class Interpreter:
    """fuzzir's own."""

    path = sys.executable
    # Those that its process has used, if that is not the worker itself.
    cpu_seconds = 0.0

    @property
    def environment(self) -> dict[str, str]:
        return dict(os.environ)

    def described(self, version: str) -> str:
        """A compiler's version, with those of Python and NumPy if they are not fuzzir's."""
        return version

    def prepare(self, function: Callable[[], object]) -> None:
        """Call it before any case, as to import the compiler."""
        function()

    def start(self, megabytes: int) -> None:
        """A worker calls this once it has confined itself."""

    def call(self, function: Callable[..., _T], *arguments: object) -> _T:
        return function(*arguments)

    def why_unfit(self, output: str) -> str:
        """Why a repro.py that printed this has shown nothing of the compiler, or ""."""
        return ""


OWN = Interpreter()


class OtherInterpreter(Interpreter):
    """Plain values and arrays are copied. Any other result stays there, behind a `Reference`."""

    def __init__(self, path: str) -> None:
        self.path = find_python(path)
        self._preparations: list[Callable[[], object]] = []
        self._child: _Child | None = None

    @property
    def environment(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}

    @property
    def cpu_seconds(self) -> float:  # type: ignore[override]
        return self._child.cpu_seconds + self._child.children_cpu_seconds if self._child else 0.0

    def described(self, version: str) -> str:
        theirs = self.ask(python_and_numpy)
        return version if theirs == python_and_numpy() else f"{version}, {theirs}"

    def ask(self, function: Callable[..., _T], *arguments: object) -> _T:
        """Call it in a process of its own, and remember the answer. Raises `UsageError`."""
        answer: _T = _answer(self.path, tuple(self.environment.items()), function, arguments)
        return answer

    def prepare(self, function: Callable[[], object]) -> None:
        if function not in self._preparations:
            self._preparations.append(function)

    def try_preparations(self) -> None:
        """Raises `UsageError` if the compiler does not load."""
        for function in self._preparations:
            self.ask(function)

    def start(self, megabytes: int) -> None:
        child = self._start_child()
        self.call(executor.confine, megabytes)
        # The stack of a hang is the child's to show.
        faulthandler.unregister(signal.SIGALRM)
        signal.signal(signal.SIGALRM, lambda number, _: os.kill(child.pid, number))

    def call(self, function: Callable[..., _T], *arguments: object) -> _T:
        result: _T = (self._child or self._start_child()).call_or_die(function, *arguments)
        return result

    def why_unfit(self, output: str) -> str:
        last_line = output.strip().rpartition("\n")[2]
        is_too_old = last_line == "TypeError: zip() takes no keyword arguments"
        return last_line if is_too_old or last_line.startswith("ModuleNotFoundError") else ""

    def _start_child(self) -> "_Child":
        self._child = _Child(self.path, self.environment)
        for function in self._preparations:
            self.call(function)
        return self._child


class FreshInterpreter(OtherInterpreter):
    """fuzzir's own, started anew, for a compiler that does not outlive a fork."""

    def __init__(self) -> None:
        super().__init__(sys.executable)
        # JAX warns at each fork, but the forked worker never calls it.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def interpreter_of(target: object) -> Interpreter:
    return getattr(target, "interpreter", OWN)


def find_python(given: str) -> str:
    """The program that a path, a command or a venv's folder names. Links are not followed."""
    path = Path(given).expanduser()
    if path.is_dir():
        path = path / "bin" / "python"
        if not path.exists():
            raise UsageError(f"{given} is a folder with no bin/python in it")
    elif not path.exists():
        if not (command := shutil.which(given)):
            raise UsageError(f"there is no Python interpreter at {given}")
        path = Path(command)
    if not os.access(path, os.X_OK):
        raise UsageError(f"{given} is not a Python interpreter: it cannot be executed")
    return os.path.abspath(path)


class Reference:
    """An object in the other interpreter, which lives there for as long as this does."""

    def __init__(self, child: "_Child", number: int) -> None:
        self._child, self.number = child, number

    def __del__(self) -> None:
        self._child.released.append(self.number)

    def __call__(self, *arguments: object) -> Any:
        return self._child.call_or_die(self, *arguments)

    def __getitem__(self, key: object) -> Any:
        return self._child.call_or_die(operator.getitem, self, key)

    def __enter__(self) -> Any:
        return self._child.call_or_die(getattr, self, "__enter__")()

    def __exit__(self, *_: object) -> None:
        self._child.call_or_die(getattr, self, "__exit__")(None, None, None)

    def __array__(self, *_: object, **__: object) -> Any:
        return self._child.call_or_die(np.asarray, self)


class _EndedError(Exception):
    """The child has ended, or its time is up."""


class _Child:
    def __init__(
        self, python: str, environment: dict[str, str], output: IO[bytes] | None = None
    ) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [python, "-u", "-c", _START, Path(__file__).parent, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=[theirs.fileno()],
            )
        self.pid = self._process.pid
        self._watch = select.poll()
        self._watch.register(self._connection, select.POLLIN)
        self._progress: Any = None
        self._own_signal = 0
        self.released: list[int] = []
        self.cpu_seconds = self.children_cpu_seconds = 0.0
        self.deadline = float("inf")

    def call(self, function: object, *arguments: Any) -> Any:
        """The child's CPU time runs down this process's timer, and ends the child at zero."""
        seconds, _ = signal.getitimer(signal.ITIMER_PROF)
        released, self.released = self.released, []
        request = messages.encode([function, list(arguments), seconds, released], self._refer)
        try:
            self._connection.send_bytes(request)
            word, content, used, self.children_cpu_seconds = self._await_answer()
        except (EOFError, ConnectionError):
            raise _EndedError from None
        if seconds:
            left = signal.getitimer(signal.ITIMER_PROF)[0] - (used - self.cpu_seconds)
            signal.setitimer(signal.ITIMER_PROF, max(left, _SHORTEST_TIMER))
        self.cpu_seconds = used
        if word == "raised":
            raise rebuilt(content)
        result, changed = content
        for position, array in changed.items():
            arguments[position][...] = array
        return result

    def call_or_die(self, function: object, *arguments: object) -> Any:
        try:
            return self.call(function, *arguments)
        except _EndedError:
            self._die_alike()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _await_answer(self) -> Any:
        while True:
            # A process that it forked may hold the connection open after its death.
            while not self._watch.poll(_POLL_MILLISECONDS):
                has_ended = self._process.poll() is not None and not self._watch.poll(0)
                if has_ended or time.monotonic() > self.deadline:
                    raise _EndedError
            data = self._connection.recv_bytes()
            match message := messages.decode(data, functools.partial(Reference, self)):
                case ["compiling", stage]:
                    self._progress.compiling(stage)
                case ["running", kernel]:
                    self._progress.running(kernel)
                case ["signalling", number]:
                    self._own_signal = number
                case _:
                    return message

    def _refer(self, value: Any) -> list[object]:
        value = getattr(value, ORIGINAL, value)
        if isinstance(value, Reference):
            return ["kept", value.number]
        if hasattr(value, "compiling"):
            self._progress = value
            return ["progress", value.stage]
        if value.__module__ == executor.__name__:
            return ["module", "guest.executor", value.__name__]
        if value.__module__.startswith("fuzzir."):
            return ["file", inspect.getfile(value), value.__name__]
        return ["module", value.__module__, value.__name__]

    def _die_alike(self) -> NoReturn:
        if (code := self._process.wait()) < 0:
            faulthandler.disable()
            with contextlib.suppress(OSError):  # SIGKILL has no handler.
                signal.signal(-code, signal.SIG_DFL)
            # The worker takes note of `os.kill`, and any other signal counts as sent from outside.
            if -code == self._own_signal:
                os.kill(os.getpid(), -code)
            signal.raise_signal(-code)
        os._exit(code)


@functools.cache
def _answer(
    python: str,
    environment: tuple[tuple[str, str], ...],
    function: Callable[..., object],
    arguments: tuple[object, ...],
) -> Any:
    with tempfile.TemporaryFile() as output:
        try:
            with contextlib.closing(_Child(python, dict(environment), output)) as child:
                child.deadline = time.monotonic() + _ASKING_SECONDS
                return child.call(function, *arguments)
        except _EndedError:
            output.seek(0)
            last_line = output.read().decode(errors="replace").strip().rpartition("\n")[2]
            reason = last_line or "it does not answer as a Python interpreter does"
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".partition("\n")[0]
    raise UsageError(f"{python} cannot run the target: {reason}")
