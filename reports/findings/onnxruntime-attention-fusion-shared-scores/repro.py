"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import os
import sys

import numpy as np
from numpy import inf, nan

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort
import onnx

MODEL = """
<
   ir_version: 7,
   opset_import: ["" : 12]
>
main (int64[batch1,length4] x86, int32[batch1,length4] x143) => (float[?,1,?,?] v139, float[?,?,2] v162)
   <float[1,1] c101 =  {0.504}, float[2] c104 =  {1,1}, float[2] c105 =  {1,1}, float c108 =  {2}, float c111 =  {1e-05}, float[2,2] c117 =  {1,1,1,1}, float[2] c119 =  {1,1}, int64[4] c121 =  {0,0,1,2}, float[2,2] c124 =  {1,1,1,4}, float[2] c126 =  {1,1}, int64[4] c128 =  {0,0,1,2}, float[2,2] c131 =  {1,1,1,0.7}, float[2] c133 =  {1,1}, int64[4] c135 =  {0,0,1,2}, float[1] c141 =  {1.4142135}, float c146 =  {1}, float c149 =  {-10000}, int64[3] c155 =  {0,0,2}, float[2,2] c158 =  {1,1,1,1}, float[2] c160 =  {1,1}>
{
   v102 = Gather (c101, x86)
   v106 = ReduceMean <axes: ints = [-1]> (v102)
   v107 = Sub (v102, v106)
   v109 = Pow (v107, c108)
   v110 = ReduceMean <axes: ints = [-1]> (v109)
   v112 = Add (v110, c111)
   v113 = Sqrt (v112)
   v114 = Div (v107, v113)
   v115 = Mul (v114, c104)
   v116 = Add (v115, c105)
   v118 = MatMul (v116, c117)
   v120 = Add (v118, c119)
   v122 = Reshape (v120, c121)
   v123 = Transpose <perm: ints = [0, 2, 1, 3]> (v122)
   v125 = MatMul (v116, c124)
   v127 = Add (v125, c126)
   v129 = Reshape (v127, c128)
   v130 = Transpose <perm: ints = [0, 2, 3, 1]> (v129)
   v132 = MatMul (v116, c131)
   v134 = Add (v132, c133)
   v136 = Reshape (v134, c135)
   v137 = Transpose <perm: ints = [0, 2, 1, 3]> (v136)
   v138 = MatMul (v123, v130)
   v139 = Neg (v138)
   v142 = Div (v138, c141)
   v144 = Unsqueeze <axes: ints = [1]> (x143)
   v145 = Unsqueeze <axes: ints = [2]> (v144)
   v147 = Cast <to: int = 1> (v145)
   v148 = Sub (c146, v147)
   v150 = Mul (v148, c149)
   v151 = Add (v142, v150)
   v152 = Softmax <axis: int = 3> (v151)
   v153 = MatMul (v152, v137)
   v154 = Transpose <perm: ints = [0, 2, 1, 3]> (v153)
   v157 = Reshape (v154, c155)
   v159 = MatMul (v157, c158)
   v161 = Add (v159, c160)
   v162 = Add (v161, v116)
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {'x86': arrays['x86'].copy(), 'x143': arrays['x143'].copy()}


def plain(value):
    value = np.asarray(value)
    return value.dtype.name, value


def run(arrays, stage=print):
    model, inputs = load_model(arrays), load_inputs(arrays)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    stage("session")
    providers = ["CPUExecutionProvider"]
    session = ort.InferenceSession(model.SerializeToString(), options, providers)
    stage("run")
    outputs = session.run(None, inputs)
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    return results | {f"{name} after the call": plain(x) for name, x in inputs.items()}


arrays = {
    'x86':
        np.array([[0, 0, 0, 0]], "int64"),
    'x143':
        np.array([[1, 1, 1, 1]], "int32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[[-27.016161, -27.01495, -27.014236, -27.012466], [-27.014606,
            -27.018513, -27.01327, -27.012497], [-27.013725, -27.012638, -27.019035, -27.01412],
            [-27.012257, -27.012903, -27.014456, -27.016596]]]], "float32"),
        np.array([[[[-26.97946, -26.985577, -26.986338, -26.986252], [-26.98559, -26.983677,
            -26.988028, -26.987652], [-26.986446, -26.988386, -26.983927, -26.986084], [-26.986225,
            -26.987865, -26.986168, -26.981953]]]], "float32")),
    'output 1':
        ('float32', np.array([[[7.6986003, 7.6986036], [7.698704, 7.6986985], [7.698594, 7.6986027],
            [7.6986103, 7.6985936]]], "float32"),
        np.array([[[7.7012625, 7.7012677], [7.701299, 7.701308], [7.7014236, 7.7014275], [7.7012844,
            7.7012806]]], "float32")),
}

results, failed = run(arrays), False
for label, (dtype, low, high) in expected.items():
    found, actual = results.get(label, ("missing", low))
    right = (found, actual.shape) == (dtype, low.shape)
    if right:
        actual = actual.astype(low.dtype)
        inside = (low <= actual) & (actual <= high)
        inside |= (np.isnan(actual) & np.isnan(low)) | ((low == -inf) & (high == inf))
        right = inside.all()
    failed |= not right
    print(label, "is", "right" if right else "WRONG")
    print(f"actual, {found}{list(actual.shape)}:", actual)
    print(f"expected, {dtype}{list(low.shape)}:", low)
    if low.tobytes() != high.tobytes():
        print("   up to:", high)
sys.exit(int(failed))
