"""A reproducer notices an input that is overwritten after its own run."""

import subprocess
import sys

import pytest

from fuzzir.export.repro import write_reproducer
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.judge import expect
from support import case_of, ramp

SCRIPT = """
def build():
    seen = []

    def run(x):
        for earlier in seen:
            earlier += {change}
        seen.append(x)
        return [x.copy()]

    return run
"""


@pytest.mark.parametrize(("change", "status"), [(0, 0), (1, 1)])
def test_a_later_run_must_leave_an_earlier_input_alone(tmp_path, change, status):
    case = case_of('@R.function\ndef main(x: R.Tensor((2,), "float32")):\n    return x', ramp(2))
    expectation = expect(case.module, 2 * list(case.arrays()), STRICT)
    files = write_reproducer(SCRIPT.format(change=change), case, expectation)
    (path := tmp_path / "repro.py").write_text(files["repro.py"])
    result = subprocess.run([sys.executable, path], capture_output=True, text=True)
    assert (result.returncode, "overwritten" in result.stdout) == (status, bool(status))
