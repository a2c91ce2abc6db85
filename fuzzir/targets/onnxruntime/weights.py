"""Makes a case look like a trained model, since most of the runtime's rewrites need weights."""

from dataclasses import replace

from fuzzir.case import Case
from fuzzir_compiler import ir


def with_weights(case: Case) -> Case:
    """Every input but the first becomes a constant, if it has one value and a fixed shape."""
    main, weights, kept = case.module.main, [], []
    for number, param in enumerate(main.params):
        data, *others = (tensors[number] for tensors in case.inputs)
        is_weight = number > 0 and all(other == data for other in others)
        if is_weight and isinstance(data, ir.TensorData) and data.type == param.type:
            weights.append(ir.Binding(param.name, param.type, ir.Constant(data)))
        else:
            kept.append(number)
    params = tuple(main.params[number] for number in kept)
    frozen = replace(main, params=params, body=(*weights, *main.body))
    functions = tuple(frozen if each is main else each for each in case.module.functions)
    inputs = tuple(tuple(tensors[number] for number in kept) for tensors in case.inputs)
    return replace(case, module=replace(case.module, functions=functions), inputs=inputs)
