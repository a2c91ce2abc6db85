"""Cases per CPU second at 10 operators, in turns with NNSmith, over all processes of each.

Start-up is left out on both sides, and so are our triage and NNSmith's writing of reports. Cases
that the target declines, cases that are drawn again and the neighbours of findings all cost us
time and do not count. All that NNSmith runs do count. A shared machine's speed can halve within
minutes, so many short rounds say more than one long one.
"""

import importlib.util
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
from campaigns import campaign

NNSMITH = "nnsmith==0.1.0"
OPERATORS = 10
PLAIN, ISOLATED = "NNSmith on ONNX Runtime", "NNSmith on ONNX Runtime, isolated"
ON_ONNX_RUNTIME, ON_MINI = "fuzzir on ONNX Runtime", "fuzzir on mini, llvm_opt=0"
# Ours, NNSmith's, and the least ratio of their rates.
GOALS = (ON_ONNX_RUNTIME, PLAIN, 6), (ON_MINI, ISOLATED, 7)

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
ENVIRONMENT = _CACHE / "fuzzir/nnsmith"
_SHARED_PACKAGES = "torch", "onnx", "onnxruntime"
_SETTINGS = "model.type=onnx", "backend.type=onnxruntime", f"mgen.max_nodes={OPERATORS}"
_ISOLATION = "fuzz.crash_safe=true", "fuzz.test_timeout=10"
# Idle threads spin, which would be charged to it.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Turn(NamedTuple):
    cases: int
    cpu_seconds: float
    remarks: str = ""


def prepare(environment: Path) -> None:
    """It borrows our torch, onnx and onnxruntime, so that both sides test the very same build."""
    if missing := [name for name in _SHARED_PACKAGES if not importlib.util.find_spec(name)]:
        sys.exit(f"install {', '.join(missing)} first: `make install-targets`")
    python = environment / "bin/python"
    if not python.exists():
        venv.create(environment, symlinks=True, with_pip=True)
    own_packages = sysconfig.get_path("purelib", "venv", {"base": str(environment)})
    Path(own_packages, "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    if not Path(own_packages, "nnsmith").exists():
        subprocess.run([python, "-m", "pip", "install", "--quiet", NNSMITH], check=True)


def nnsmith_turn(environment: Path, settings: tuple[str, ...], seed: int, seconds: float) -> Turn:
    counted = _run_nnsmith(environment, settings, seed, seconds)
    if counted["unmade"]:
        print(f"NNSmith failed to make {counted['unmade']} more cases")
    return Turn(counted["cases"], counted["cpu_seconds"])


def nnsmith_keeping(environment: Path, seed: int, seconds: float, reports: Path) -> float:
    """Saves each failing case there, and gives the CPU seconds until it ends or crashes."""
    return _run_nnsmith(environment, _SETTINGS, seed, seconds, reports)["cpu_seconds"]


def _run_nnsmith(
    environment: Path,
    settings: tuple[str, ...],
    seed: int,
    seconds: float,
    reports: Path | None = None,
) -> dict[str, Any]:
    """Its first turn ever tries each operator and dtype, and caches those that work."""
    variables = {"ORT_DISABLE_TELEMETRY": "1", "XDG_CACHE_HOME": str(environment / "cache")}
    variables["KEEP_REPORTS_IN"] = str(reports or "")
    script = Path(__file__).resolve().with_name("nnsmith_turn.py")
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures.json")
        own = "fuzz.root=reports", f"fuzz.seed={seed}"
        result = subprocess.run(
            [environment / "bin/python", script, figures, str(seconds), *settings, *own],
            cwd=folder,
            env={**os.environ, **_ONE_THREAD, **variables},
            capture_output=True,
            text=True,
            check=False,
        )
        has_crashed_on_a_case = reports and result.returncode < 0 and figures.exists()
        if result.returncode and not has_crashed_on_a_case:
            sys.exit(f"NNSmith ended with status {result.returncode}:\n{result.stderr[-4000:]}")
        return json.loads(figures.read_text())


def fuzzir_turn(flags: tuple[str, ...], seed: int, cases: int) -> Turn:
    summary = campaign(*flags, "--ops", OPERATORS, "--jobs", 1, "--seed", seed, "--cases", cases)
    cpu = summary["cpu_seconds"]
    checked = summary["cases"] - summary["verdicts"].get("unsupported", 0)
    charged = cpu["total"] - cpu["startup"] - cpu["triage"]
    parts = {account: cpu[account] for account in ("generate", "target", "judge")}
    parts["other"] = charged - sum(parts.values())
    shares = ", ".join(f"{name} {1000 * each / checked:.1f}" for name, each in parts.items())
    unpaid = f"{summary['avoided_cases']} redraws and {summary['neighbour_cases']} neighbours"
    return Turn(checked, charged, f"; ms a case: {shares}; with {unpaid}")


def rate(*turns: Turn) -> float:
    return sum(turn.cases for turn in turns) / sum(turn.cpu_seconds for turn in turns)


@click.command(help=__doc__)
@click.option("--rounds", default=3, show_default=True, help="Each has its own seed.")
@click.option("--seconds", default=20.0, show_default=True, help="CPU time of NNSmith's turns.")
@click.option("--cases", default=2000, show_default=True, help="Length of our turns.")
@click.option(
    "--environment",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=ENVIRONMENT,
    help="NNSmith's virtual environment, which is made if need be. [default: in the user's cache]",
)
def main(rounds: int, seconds: float, cases: int, environment: Path) -> None:
    prepare(environment)
    rivals: dict[str, Callable[[int], Turn]] = {
        PLAIN: partial(nnsmith_turn, environment, _SETTINGS, seconds=seconds),
        ON_ONNX_RUNTIME: partial(
            fuzzir_turn, ("--target", "onnxruntime", "--feedback"), cases=cases
        ),
        ISOLATED: partial(nnsmith_turn, environment, _SETTINGS + _ISOLATION, seconds=seconds),
        ON_MINI: partial(fuzzir_turn, ("--option", "llvm_opt=0"), cases=cases),
    }
    turns: dict[str, list[Turn]] = {name: [] for name in rivals}
    for seed in range(1, rounds + 1):
        for name, rival in rivals.items():
            turns[name].append(turn := rival(seed))
            figures = f"{rate(turn):.1f} over {turn.cases} cases{turn.remarks}"
            print(f"seed {seed}, {name}: {figures}", flush=True)
    rates = {name: rate(*each) for name, each in turns.items()}
    print("\n| | cases a CPU second |\n|---|---|")
    print(*(f"| {name} | {each:.1f} |" for name, each in rates.items()), "", sep="\n")
    missed = False
    for ours, theirs, least in GOALS:
        ratio = rates[ours] / rates[theirs]
        missed |= ratio < least
        verdict = "MISSED" if ratio < least else "met"
        print(f"{ours}: {ratio:.1f} times {theirs}, goal {least}: {verdict}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
