"""Writes a program as an ONNX model, in the text that `onnx.parser` reads."""

from collections.abc import Mapping

from fuzzir.errors import UnsupportedError
from fuzzir.export.onnx import elementwise, image, network, reduction, shape
from fuzzir.export.onnx.graph import ELEMENTS, Graph, Rule, emit_type, emit_values
from fuzzir.export.program import Program, Tensor
from fuzzir_compiler import ir

# By opset. 28 is the latest that the runtime takes. Some kernels and rewrites stop short of it.
IR_VERSIONS = {21: 10, 24: 12, 28: 13}
_LONGEST_COMMENT = 16

RULES: Mapping[str, Rule] = {
    **elementwise.RULES,
    **reduction.RULES,
    **shape.RULES,
    **network.RULES,
    **image.RULES,
}


def write_model(program: Program, opset: int, *, bfloat16_as_bits: bool = True) -> str:
    """NumPy has no bfloat16, so by default inputs and outputs hold its bits as uint16."""
    graph = Graph(program.inputs, opset_for(program, opset, bfloat16_as_bits=bfloat16_as_bits))
    ends = {"bfloat16": "uint16"} if bfloat16_as_bits else {}
    for x in program.inputs:
        if x.dtype in ends:
            graph.names[x] = graph.op("BitCast", x, to=ELEMENTS["bfloat16"].code)
    for x, array in program.constants.items():
        graph.names[x] = graph.constant(array)
    for step in program.steps:
        if step.operator not in RULES:
            raise UnsupportedError(f"ONNX has no {step.operator}")
        made = RULES[step.operator](graph, step, *step.operands, **step.attributes)
        graph.names.update(
            zip(step.results, [made] if isinstance(made, str) else made, strict=True)
        )

    computed = {name for node in graph.nodes for name in node.outputs}
    outputs: dict[str, Tensor] = {}
    for x in program.outputs:
        name = graph.names[x]
        if x.dtype in ends:
            name = graph.op("BitCast", x, to=ELEMENTS["uint16"].code)
        elif name in outputs or name not in computed:
            name = graph.op("Identity", x)
        outputs[name] = x

    inputs = {x.name: x for x in program.inputs}
    lines = [
        f'<ir_version: {IR_VERSIONS[graph.opset]}, opset_import: ["": {graph.opset}]>',
        f"main ({_declared(inputs, ends)}) => ({_declared(outputs, ends)})",
        *_initialisers(graph.initialisers),
        "{",
        *(f"  {', '.join(n.outputs)} = {n.call}({', '.join(n.inputs)})" for n in graph.nodes),
        "}",
    ]
    return "\n".join(lines)


def opset_for(program: Program, wanted: int, *, bfloat16_as_bits: bool = True) -> int:
    """The opset that runs. Only the latest has BitCast and CumProd, and shifts signed integers."""
    ends = program.inputs + program.outputs
    has_bits = bfloat16_as_bits and any(x.dtype == "bfloat16" for x in ends)
    shifts = (step for step in program.steps if step.operator.endswith("_shift"))
    has_new = any(step.operator in ("bitcast", "cumprod") for step in program.steps)
    needs_latest = has_bits or has_new or any(step.dtype not in ir.UNSIGNED for step in shifts)
    return max(IR_VERSIONS) if needs_latest else wanted


def _declared(tensors: Mapping[str, Tensor], carriers: Mapping[str, str]) -> str:
    return ", ".join(
        f"{emit_type(x.shape, carriers.get(x.dtype, x.dtype))} {name}"
        for name, x in tensors.items()
    )


def _initialisers(arrays: Mapping[str, ir.Array]) -> list[str]:
    lines = []
    for number, (name, array) in enumerate(arrays.items(), 1):
        dtype = ir.dtype_name(array.dtype)
        line = f"  {emit_type(array.shape, dtype)} {name} = {emit_values(array)}"
        line += "," * (number < len(arrays))
        if dtype in ir.HALVES and 0 < array.size <= _LONGEST_COMMENT:
            line += f"  # the bits of {', '.join(ir.spell(x, dtype) for x in array.ravel())}"
        lines.append(line)
    return ["<", *lines, ">"] if lines else []
