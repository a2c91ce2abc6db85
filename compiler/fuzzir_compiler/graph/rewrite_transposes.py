"""RewriteTransposes: move transposes towards the result, where they meet and cancel."""

from fuzzir_compiler import ir
from fuzzir_compiler.graph.rewriting import RuleSet, Scope, attribute


def _order(call: ir.OpCall) -> list[int]:
    axes = attribute(call, "axes")
    return [axis % len(axes) for axis in axes]


def _sources(scope: Scope, call: ir.OpCall) -> tuple[list[str], list[int]] | None:
    """The operands before their transposes, if all have the same one, and its order."""
    inner = [each for arg in call.args if (each := scope.call(arg, "permute_dims"))]
    if len(inner) < len(call.args) or any(_order(each) != _order(inner[0]) for each in inner):
        return None
    return [each.args[0] for each in inner], _order(inner[0])


def identity(scope: Scope, call: ir.OpCall) -> str | None:
    return call.args[0] if _order(call) == sorted(_order(call)) else None


def compose(scope: Scope, call: ir.OpCall) -> str | None:
    found = _sources(scope, call)
    return found and scope.op("permute_dims", *found[0], axes=[found[1][a] for a in _order(call)])


def past_elementwise(scope: Scope, call: ir.OpCall) -> str | None:
    found = _sources(scope, call)
    return found and scope.op(
        "permute_dims", scope.op(call.op, *found[0], **dict(call.attrs)), axes=found[1]
    )


def past_matmul(scope: Scope, call: ir.OpCall) -> str | None:
    """a' @ b' is (b @ a)'."""
    if (found := _sources(scope, call)) is None:
        return None
    (a, b), order = found
    if len(order) < 2 or order != [*range(len(order) - 2), len(order) - 1, len(order) - 2]:
        return None
    return scope.op("permute_dims", scope.op("matmul", b, a), axes=order)


rewrite_transposes = RuleSet(
    "transposes",
    {
        identity: ("permute_dims",),
        compose: ("permute_dims",),
        past_elementwise: [
            name for name, each in ir.OPERATORS.items() if each.family == "elementwise"
        ],
        past_matmul: ("matmul",),
    },
)
