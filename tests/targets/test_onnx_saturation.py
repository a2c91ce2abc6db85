"""Where products of bytes saturate by design, a Q/DQ model is not called wrong."""

import numpy as np
import pytest

from fuzzir import Case
from fuzzir.run.check import Checker
from fuzzir.targets import install_command, load_target
from fuzzir.targets.saturation import onednn_has_vnni
from fuzzir_oracles.judge import Status
from onnx_files import original_of

GRAPH = """(float[2,4] x) => (float[2,2] y)
<int8[4,2] w = {WEIGHTS}, float s = {0.125}, float t = {16.0}, uint8 z = {0}, int8 zw = {0}>
{
  q = QuantizeLinear(x, s, z)
  d = DequantizeLinear(q, s, z)
  v = DequantizeLinear(w, s, zw)
  m = MatMul(d, v)
  r = QuantizeLinear(m, t, z)
  y = DequantizeLinear(r, t, z)
}"""


def status_on(target, weight):
    if install_command(target):
        pytest.skip(f"{target} is not installed")
    graph = GRAPH.replace("WEIGHTS", ", ".join([str(weight)] * 8))
    case = Case.of(original_of(graph, x=np.full((2, 4), 30, "float32"))).for_target(target)
    with Checker(load_target(target)) as checker:
        return checker.check(case).status


@pytest.mark.parametrize(("weight", "status"), [(127, Status.INCONCLUSIVE), (63, Status.PASS)])
def test_openvino_without_vnni(monkeypatch, weight, status):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert status_on("openvino", weight) == status


def test_onnxruntime_on_this_cpu():
    assert status_on("onnxruntime", 127) == (
        Status.PASS if onednn_has_vnni() else Status.INCONCLUSIVE
    )
