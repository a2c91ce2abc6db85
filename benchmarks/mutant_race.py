"""One run of cases on a mutant, timed as a campaign with every part and as one without each.

mutant_ablations.py starts it where the mutant is planted. Arguments: a seed, the CPU seconds of a
campaign, and the parts. It prints when each campaign first failed, as JSON.
"""

import builtins
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from mutant_probe import Probe

ALL = "all"


def race(seed: int, budget: float, parts: Sequence[str]) -> dict[str, float]:
    # The mutant calls the probe as it is imported.
    builtins._probe = Probe(Path.cwd())
    from parts import draw_with_parts

    from fuzzir.case import splitmix
    from fuzzir.generate.draw import SeededDraw
    from fuzzir.run.check import Checker
    from fuzzir.run.sandbox import Limits
    from fuzzir.targets.mini.adapter import MiniTarget
    from fuzzir_oracles.outcome import Kind

    spent, caught = dict.fromkeys([ALL, *parts], 0.0), {}
    number = splitmix.mix(seed, 0) >> 1
    with Checker(MiniTarget(), Limits(seconds=budget / 4)) as checker:

        def clock() -> float:
            return time.process_time() + checker.sandbox.cpu_seconds

        while spent:
            number, started = number + 1, clock()
            case, expectation, used = draw_with_parts(SeededDraw(number))
            if not (campaigns := spent.keys() - used):
                continue
            failure = checker.check(case, expectation).failure
            seconds = clock() - started
            for name in campaigns:
                spent[name] += seconds
                if spent[name] > budget:
                    del spent[name]
                elif failure and failure.kind != Kind.MISSED_OPTIMISATION:
                    caught[name] = round(spent.pop(name), 2)
    return caught


if __name__ == "__main__":
    print(json.dumps(race(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])))
