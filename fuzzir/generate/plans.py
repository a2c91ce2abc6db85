"""Plans of storage that share as much as the verifier lets them. No result may depend on a plan."""

from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate.draw import Draw
from fuzzir.generate.edits import with_item
from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import fresh
from fuzzir.generate.walks import is_refused
from fuzzir_compiler import ir

_DTYPES = "int32", "int32", "int16", "int64"


def add_tenants(graph: Graph) -> None:
    """Kernel calls of a few sizes, whose outputs live on in tuples, fields and views."""
    draw = graph.draw
    tensors = [fresh(graph, (4,), "int32", constant=0, value_class="ordinary")]
    for _ in range(draw.integer(3, 4)):
        args = tuple(draw.choice(tensors[-3:]) for _ in range(draw.integer(1, 2)))
        outputs = tuple(
            ir.TensorType((draw.choice((2, 4, 4)),), draw.choice(_DTYPES))
            for _ in range(draw.weighted({1: 3, 2: 2}))
        )
        name = f"mirror{len(graph.state.callees.kernels)}"
        kernel = _mirror(name, [*map(graph.tensor_type, args), *outputs], len(args))
        made = graph.add_kernel_call(
            kernel, args, ir.TupleType(outputs) if outputs[1:] else outputs[0]
        )
        if outputs[1:]:
            tensors += (graph.add(ir.GetItem((made,), at)) for at in draw.shuffled(range(2)))
            continue
        if draw.chance(0.25):
            made = graph.add(ir.View((made,), outputs[0].shape))
        elif draw.chance(0.25):
            made = graph.add(ir.GetItem((graph.add(ir.MakeTuple((made,))),), 0))
        tensors.append(made)


def _mirror(name: str, types: list[ir.TensorType], inputs: int) -> ir.Kernel:
    """It reads backwards, so an output that overlaps an input spoils what is yet to be read."""
    buffers = [ir.Buffer(f"b{at}", each.shape, each.dtype) for at, each in enumerate(types)]
    i, body = ir.var("i"), []
    for number, out in enumerate(buffers[inputs:], 1):
        value: ir.Expr = ir.literal(number, out.dtype)
        for source in buffers[:inputs]:
            value = value * 3 + ir.cast(source[(-1 - i) % source.shape[0]], out.dtype)
        block = ir.Block(out.name, ("i",), (), (), (ir.Store(out.name, (i,), value),))
        body.append(ir.For("i", out.shape[0], (block,)))
    return ir.Kernel(name, tuple(buffers), (), tuple(body))


def with_slots(draw: Draw, case: Case) -> Case:
    """Each output of `main` in turn takes the first slot that the verifier allows."""
    module, used = case.module, 0
    for position, binding in enumerate(module.main.body):
        if not isinstance(call := binding.value, ir.CallTIR):
            continue
        count = len(ir.tensors_in(call.out))
        slots = tuple(range(used, used := used + count))
        if not is_refused(surplus := _with_plan(module, position, (*slots, used)), module):
            return replace(case, module=surplus, passes=(), schedule=())
        for at in range(count):
            plans = (with_item(slots, at, n) for n in draw.shuffled(range(used)) if n != slots[at])
            allowed = (p for p in plans if not is_refused(_with_plan(module, position, p), module))
            slots = next(allowed, slots)
        module = _with_plan(module, position, slots)
    return replace(case, module=module, passes=(), schedule=())


def _with_plan(module: ir.Module, position: int, slots: tuple[int, ...]) -> ir.Module:
    main = module.main
    binding = main.body[position]
    assert isinstance(binding.value, ir.CallTIR)
    # The verifier takes a call's word for it that the kernel may run in place.
    planned = replace(binding, value=replace(binding.value, slots=slots, in_place=False))
    changed = replace(main, body=with_item(main.body, position, planned))
    return module.with_functions(changed if each is main else each for each in module.functions)
