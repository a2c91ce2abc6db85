"""The calls that Relax does not take."""

from collections.abc import Iterator, Mapping

from fuzzir.case import Case
from fuzzir.program import Step, sizes_in, step_of
from fuzzir_compiler import ir

# TVM says so itself: "only support float32 and float16 for now", "not supported for isnan op",
# "not supported for finiteness ops" and "power only applies to float".
REFUSED_DTYPES: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("layer_norm", "group_norm", "instance_norm"), ("bfloat16", "float64")),
    **dict.fromkeys(("isnan", "isinf", "isfinite", "power"), ("bfloat16",)),
}


def why_declined(step: Step) -> str:
    attributes = step.attributes
    if step.operator == "pad" and float(attributes["value"]) != attributes["value"]:
        return "its pad_value is a double"
    if "dilation" in attributes or "window" in attributes:
        window = attributes.get("window") or step.operands[1].shape[2:]
        gaps = attributes.get("dilation", (1,) * len(window))
        sizes = zip(step.operands[0].shape[2:], window, attributes["padding"], gaps, strict=True)
        if any(isinstance(n, int) and n + 2 * pad <= gap * (w - 1) for n, w, pad, gap in sizes):
            return "the window must fit in the padded image"
    return ""


def sized_steps(case: Case) -> Iterator[Step]:
    """Each operator call of a valid case, with each set of sizes that it runs at."""
    module = case.module
    pending = [
        (module.main, sizes_in(module.main, [x.shape for x in tensors])) for tensors in case.inputs
    ]
    seen = set()
    for function, sizes in pending:
        if (key := (function.name, *sizes.items())) in seen:
            continue
        seen.add(key)
        sized = ir.substitute_function(function, sizes)
        types = sized.types()
        for binding in sized.body:
            if isinstance(call := binding.value, ir.OpCall) and sizes:
                yield step_of(binding, types, {})
            elif isinstance(call, ir.Call):
                callee = module.function[call.callee]
                bound = ir.bind_sizes(callee.param_types, [types[arg] for arg in call.args])
                bound |= dict(zip(callee.size_params, call.sizes, strict=True))
                pending.append((callee, {k: v for k, v in bound.items() if isinstance(v, int)}))
