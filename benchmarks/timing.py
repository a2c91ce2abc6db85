"""Times rivals in turns, so that a slow spell of the machine hits them alike."""

import statistics
import time
from collections.abc import Callable, Mapping


def side_by_side(
    rivals: Mapping[str, Callable[[], object]], rounds: int, calls: int = 1
) -> dict[str, float]:
    """The median milliseconds of one call. Each turn starts with a call that is not timed."""
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, rival in rivals.items():
            rival()
            start = time.perf_counter()
            for _ in range(calls):
                rival()
            times[name].append((time.perf_counter() - start) * 1000 / calls)
    return {name: statistics.median(each) for name, each in times.items()}


def report(label: str, times: Mapping[str, float], rival: str, most: float) -> bool:
    """Prints our time over the rival's, and says whether it is within the goal."""
    ratio = times["fuzzir"] / times[rival]
    verdict = "met" if ratio <= most else "MISSED"
    listed = f"{times['fuzzir']:.2f} ms against {rival}'s {times[rival]:.2f} ms"
    print(f"{label}: {listed}, ratio {ratio:.3f}, goal {most:g}: {verdict}", flush=True)
    return ratio <= most
