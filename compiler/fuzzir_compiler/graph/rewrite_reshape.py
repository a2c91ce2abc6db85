"""RewriteDataflowReshape: replace a call of a kernel that only reshapes by a view of its source.

A kernel reshapes if it is one copy whose read and write have the same row-major offset, between
buffers with as many elements. That is proved from the indices; the kernel's name says nothing.
"""

from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context, Rules
from fuzzir_compiler.ir.ranges import same_size
from fuzzir_compiler.ir.symbolic import flat_index
from fuzzir_compiler.kernel.cancel_divisions import cancel_divisions
from fuzzir_compiler.kernel.definitions import Definition, as_definition

VIEW = "reshape.view"


def rewrite_dataflow_reshape(module: ir.Module, context: Context) -> ir.Module:
    reads = {kernel.name: _read_in_order(kernel, context.rules) for kernel in module.kernels}
    if not any(reads.values()):
        return module

    def rewrite(binding: ir.Binding) -> ir.Binding:
        call = binding.value
        if not isinstance(call, ir.CallTIR) or not isinstance(call.out, ir.TensorType):
            return binding
        if (read := reads[call.callee]) is None:
            return binding
        load, converts = read
        source = context.rules["reshape.source"](module.kernel[call.callee], call, load)
        if converts:
            return binding
        context.fire(VIEW)
        return replace(binding, value=ir.View((source,), call.out.shape))

    functions = (
        # A primitive function becomes one kernel, in which a view has no place.
        f if f.primitive else f.around(map(rewrite, f.body))
        for f in module.functions
    )
    return module.with_functions(functions)


def _read_in_order(kernel: ir.Kernel, rules: Rules) -> tuple[ir.Load, bool] | None:
    """The load that gives each output element in turn, and whether it is cast on the way."""
    if len(kernel.body) != 1 or len(stores := ir.stores_in(kernel.body)) != 1:
        return None
    load, buffers = stores[0].value, kernel.buffers()
    while isinstance(load, ir.Cast):
        load = load.value
    if not isinstance(load, ir.Load) or load.lookups:
        return None
    if (source := buffers[load.buffer]) not in kernel.params:
        return None
    copy = as_definition(kernel.body[0], buffers)
    if copy is None or copy.buffer != kernel.params[-1]:
        return None
    if not same_size(ir.product(source.shape), ir.product(copy.buffer.shape)):
        return None
    if not rules["reshape.keeps_order"](copy, flat_index(load.indices, source.shape)):
        return None
    return load, load is not copy.value


def _keeps_order(copy: Definition, read: ir.Index) -> bool:
    """Whether each element is written at the offset where it is read."""
    shape = copy.buffer.shape
    written = flat_index(tuple(map(ir.var, copy.axes)), shape)
    return 0 in shape or cancel_divisions(read - written, ir.Ranges(copy.loops)) == 0


def _source(kernel: ir.Kernel, call: ir.CallTIR, load: ir.Load) -> str:
    """The argument that is read. A kernel may take others, such as a whole tuple's fields."""
    return call.args[[buffer.name for buffer in kernel.params].index(load.buffer)]


STEPS: Rules = {"reshape.keeps_order": _keeps_order, "reshape.source": _source}
