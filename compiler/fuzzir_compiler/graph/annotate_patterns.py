"""AnnotateTIROpPattern: work out from its loads and stores how each kernel can be fused.

A kernel is opaque unless it has one output, and each store is at plain loop variables. Without a
reduction, it takes the hardest pattern among its loads: at the store's index, at some of its axes
in order, or anywhere else. With one, what counts is whether an input is read for many outputs.
"""

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context
from fuzzir_compiler.ir import Pattern

# A norm or a softmax has two. A kernel with more, such as attention, gains nothing from fusion.
_MAX_REDUCTIONS = 2


def annotate_patterns(module: ir.Module, context: Context) -> ir.Module:
    return module.with_kernels(map(_annotated, module.kernels))


def _annotated(k: ir.Kernel) -> ir.Kernel:
    if k.pattern is not None:
        return k
    return ir.Kernel(k.name, k.params, k.scratch, k.body, k.size_params, pattern_of(k))


def pattern_of(kernel: ir.Kernel) -> Pattern:
    blocks = [block for _, block in ir.blocks_in(kernel.body)]
    stores = [store for block in blocks for store in block.init + block.body]
    outputs = {store.buffer for store in stores} & {buffer.name for buffer in kernel.params}
    reductions = [block for block in blocks if block.reduce]
    if len(outputs) != 1 or len(reductions) > _MAX_REDUCTIONS:
        return Pattern.OPAQUE
    if not all(_is_point(store.indices) for store in stores):
        return Pattern.OPAQUE
    if not reductions:
        return max([_map_pattern(store, load) for store in stores for load in _reads(store)])
    if len(reductions) == 1 and not _reuses_input(reductions[0]):
        return Pattern.REDUCTION
    return Pattern.OUT_ELEMENTWISE_FUSABLE


def _reads(store: ir.Store) -> list[ir.Shape]:
    return [store.indices] + [load.indices for load in ir.loads_in(store.value)]


def _is_point(indices: ir.Shape) -> bool:
    names = [ir.as_variable(index) for index in indices if index != 0]
    return None not in names and len(set(names)) == len(names)


def _map_pattern(store: ir.Store, read: ir.Shape) -> Pattern:
    if read == store.indices:
        return Pattern.ELEMENTWISE
    # `in` uses up the iterator, so this asks for a subsequence.
    written = iter(store.indices)
    in_order = all(index in written for index in read if index != 0)
    return Pattern.BROADCAST if in_order else Pattern.INJECTIVE


def _reuses_input(block: ir.Block) -> bool:
    """Whether an element is read for many outputs, as in matmul, so that inlining it is costly."""
    used = (
        ir.variables(*load.indices) for store in block.body for load in ir.loads_in(store.value)
    )
    return any(
        not names.isdisjoint(block.reduce) and not names >= set(block.spatial) for names in used
    )
