"""PlanMemory: give each kernel output a slot of storage, and reuse a slot once its tensor is dead.

Views, tuples and the results of calls keep alive every tensor that they may share memory with. An
elementwise kernel writes over an argument that nothing needs afterwards.
"""

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context, Rules
from fuzzir_compiler.ir.lifetimes import Output, byte_count, last_uses, sharing
from fuzzir_compiler.kernel.definitions import as_definition

REUSE, IN_PLACE = "plan_memory.reuse", "plan_memory.in_place"
_SLOTS_SEARCHED = 32


def plan_memory(module: ir.Module, context: Context) -> ir.Module:
    return module.with_functions(_plan(f, module, context) for f in module.functions)


def _overwritable(call: ir.CallTIR, kernel: ir.Kernel) -> set[int]:
    """The arguments of the output's type that are read only at the element being written."""
    inputs, output = enumerate(kernel.params[: len(call.args)]), kernel.params[-1].type
    alike = {n: buffer.name for n, buffer in inputs if buffer.type == output}
    if not alike or len(kernel.body) != 1 or not as_definition(kernel.body[0], kernel.buffers()):
        return set()
    (store,) = ir.stores_in(kernel.body)
    elsewhere = {load.buffer for load in ir.loads_in(store.value) if load.indices != store.indices}
    return {n for n, name in alike.items() if name not in elsewhere}


def _fits(tensor: ir.TensorType, capacity: ir.Index) -> bool:
    """For every value of the sizes."""
    spare = capacity - byte_count(tensor)
    return (spare if isinstance(spare, int) else ir.Ranges().interval(spare)[0]) >= 0


def _plan(function: ir.Function, module: ir.Module, context: Context) -> ir.Function:
    held = context.rules["plan_memory.sharing"](function)
    last_use = last_uses(function, held)
    dying: dict[int, list[Output]] = {}
    for tensor, position in sorted(last_use.items()):
        dying.setdefault(position, []).append(tensor)

    slot_of: dict[Output, int] = {}
    capacities: list[ir.Index] = []
    free: list[int] = []

    def take_slot(tensor: ir.TensorType) -> int:
        for slot in reversed(free[-_SLOTS_SEARCHED:]):
            if context.rules["plan_memory.fits"](tensor, capacities[slot]):
                free.remove(slot)
                context.fire(REUSE)
                return slot
        capacities.append(byte_count(tensor))
        return len(capacities) - 1

    def slot_to_overwrite(call: ir.CallTIR, position: int) -> int | None:
        # Only an output itself is sure to be in its slot: a call's result may be elsewhere.
        dead = [arg for arg in call.args if last_use.get((arg, 0)) == position]
        safe = _overwritable(call, module.kernel[call.callee]) if dead else set()
        for arg in dead:
            if {n for n, other in enumerate(call.args) if (arg, 0) in held[other]} <= safe:
                context.fire(IN_PLACE)
                return slot_of.pop((arg, 0))
        return None

    body = []
    for position, binding in enumerate(function.body):
        if isinstance(call := binding.value, ir.CallTIR) and (outputs := ir.tensors_in(call.out)):
            shared = slot_to_overwrite(call, position)
            slots = list(map(take_slot, outputs)) if shared is None else [shared]
            slot_of |= {(binding.name, index): slot for index, slot in enumerate(slots)}
            in_place = shared is not None
            planned = ir.CallTIR(call.callee, call.args, call.out, call.sizes, (*slots,), in_place)
            binding = ir.Binding(binding.name, binding.type, planned)
        body.append(binding)
        free += [slot_of[tensor] for tensor in dying.get(position, ()) if tensor in slot_of]
    return function.around(body)


STEPS: Rules = {"plan_memory.sharing": sharing, "plan_memory.fits": _fits}
