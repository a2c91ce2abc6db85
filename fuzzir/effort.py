"""The last line of defence against a file that keeps every stated limit and is still too expensive.

Arithmetic and proofs on symbolic sizes have no cost that can be told beforehand. A limit of the
process would end the caller of `load_case`, and a child process costs several times the reading.
"""

import contextlib
import resource
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

SECONDS, MEGABYTES = 8.0, 400
_TICK = 0.05


class Exhausted(BaseException):
    """Not an `Exception`, so that nothing on the way takes it for its own."""


@contextlib.contextmanager
def bounded_effort() -> Iterator[None]:
    """Signals reach only the main thread, so in any other there is no bound."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    deadline, ceiling = time.thread_time() + SECONDS, _peak_megabytes() + MEGABYTES

    def look(_: int, frame: FrameType | None) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, _TICK)
        # A library may be holding a lock, or be in a callback that cannot raise.
        module = frame.f_globals.get("__name__", "") if frame else ""
        is_ours = module.startswith("fuzzir") and module != __name__
        if is_ours and (time.thread_time() > deadline or _peak_megabytes() > ceiling):
            raise Exhausted(f"its module takes over {SECONDS:g} s or {MEGABYTES} MB to work out")

    handler = signal.signal(signal.SIGVTALRM, look)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, _TICK)
    try:
        yield
    finally:
        # Or a tick that is on its way could wind the timer up again.
        signal.signal(signal.SIGVTALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, handler)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
