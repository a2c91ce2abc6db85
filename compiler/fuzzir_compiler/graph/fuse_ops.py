"""FuseOps: group bindings, and move each group into a private, primitive function.

A binding joins the group of its immediate post-dominator, the first binding that all its uses pass
through, together with everything on the paths between the two. So a diamond fuses whole, and each
group has one result. The patterns along those paths decide whether it may.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context, Rules
from fuzzir_compiler.ir import Pattern
from fuzzir_compiler.ir.verifier.graph import MAX_CALL_DEPTH

_PATTERNS: Mapping[type, Pattern] = {
    ir.Alias: Pattern.ELEMENTWISE,
    ir.GetItem: Pattern.INJECTIVE,
    ir.MakeTuple: Pattern.TUPLE,
}


def fuse_ops(module: ir.Module, context: Context) -> ir.Module:
    names = ir.Namer([*module.function, *module.kernel])
    functions: list[ir.Function] = []
    deepest = _deepest(module)
    for function in module.functions:
        if function.primitive or function.name in deepest:
            functions.append(function)
        else:
            groups = _partition(_build_graph(function, module), context)
            functions += _outline(function, groups, names, context.rules)
    return module.with_functions(functions)


def _deepest(module: ir.Module) -> set[str]:
    """The functions in which the call of a group would nest deeper than calls may."""
    if len(module.functions) < MAX_CALL_DEPTH:
        return set()
    level = set(module.function)
    for _ in range(MAX_CALL_DEPTH - 1):
        called = {name for caller in level for name in ir.callees(module.function[caller])}
        level = called & module.function.keys()
    return level


@dataclass(eq=False, slots=True)
class _Node:
    binding: ir.Binding
    position: int
    pattern: Pattern
    # Each user, and how it reads this node.
    users: dict["_Node", Pattern] = field(default_factory=dict)
    post_dominator: "_Node | None" = None
    # The hardest pattern on the way to the post-dominator.
    path_pattern: Pattern = Pattern.ELEMENTWISE
    group: "_Group" = field(init=False)

    def __post_init__(self) -> None:
        self.group = _Group([self], self.pattern)


@dataclass(eq=False, slots=True)
class _Group:
    members: list[_Node]
    pattern: Pattern


def _pattern(value: ir.Value, module: ir.Module) -> Pattern:
    if not isinstance(value, ir.CallTIR):
        return _PATTERNS.get(type(value), Pattern.OPAQUE)
    pattern = module.kernel[value.callee].pattern
    return Pattern.OPAQUE if pattern is None else pattern


def _build_graph(function: ir.Function, module: ir.Module) -> list[_Node]:
    nodes: dict[str, _Node] = {}
    for position, binding in enumerate(function.body):
        node = _Node(binding, position, _pattern(binding.value, module))
        for producer in filter(None, map(nodes.get, binding.value.args)):
            edge = Pattern.INJECTIVE if node.pattern == Pattern.TUPLE else node.pattern
            if edge == Pattern.BROADCAST and _shape(producer.binding) == _shape(binding):
                edge = Pattern.ELEMENTWISE
            producer.users[node] = edge
        nodes[binding.name] = node
    for node in reversed(nodes.values()):
        if node.binding.name != function.result:
            _find_post_dominator(node)
    return list(nodes.values())


def _shape(binding: ir.Binding) -> ir.Shape | None:
    return binding.type.shape if isinstance(binding.type, ir.TensorType) else None


def _find_post_dominator(node: _Node) -> None:
    """The users' lowest common ancestor in the tree, which is complete for later nodes."""
    if len(node.users) == 1:
        ((node.post_dominator, node.path_pattern),) = node.users.items()
        return
    frontier = set(node.users)
    pattern = max(node.users.values(), default=Pattern.OPAQUE)
    while len(frontier) > 1:
        earliest = min(frontier, key=lambda user: user.position)
        if earliest.post_dominator is None:
            return
        pattern = max(pattern, earliest.path_pattern)
        frontier = (frontier - {earliest}) | {earliest.post_dominator}
    node.post_dominator, node.path_pattern = next(iter(frontier), None), pattern


def _partition(nodes: list[_Node], context: Context) -> list[list[ir.Binding]]:
    # Kernels with a reduction pick their consumers first, then the injective ones are grouped.
    # A tuple that has joined its consumer takes on its fields' producers in the last round.
    pairs = [(node, node.post_dominator) for node in nodes if node.post_dominator]
    for rule in (_fuses_forward, _fuses_injective, _fuses_injective):
        for node, sink in pairs:
            if node.group is not sink.group:
                _try_merge(node, sink, rule, context)
    groups: dict[_Group, list[ir.Binding]] = {node.group: [] for node in nodes}
    # Later passes count on the limit, to bound their work on one kernel.
    largest = max([len(group.members) for group in groups], default=0)
    assert largest <= context.options.max_group_size, f"a group of {largest} is over the limit"
    for node in nodes:
        groups[node.group].append(node.binding)
        # Nodes and groups point at each other, which would keep the function for the collector.
        del node.group
    return list(groups.values())


# From the patterns of the source's group, the path, the groups between and the sink's group.
_Rule = Callable[[Pattern, Pattern, Pattern, Pattern], bool]


def _fuses_forward(source: Pattern, path: Pattern, between: Pattern, sink: Pattern) -> bool:
    if source == Pattern.OUT_ELEMENTWISE_FUSABLE:
        return path == Pattern.ELEMENTWISE and max(between, sink) <= Pattern.BROADCAST
    return (
        source <= Pattern.BROADCAST
        and path <= Pattern.REDUCTION
        and between <= Pattern.INJECTIVE
        and sink <= Pattern.OUT_ELEMENTWISE_FUSABLE
    )


def _fuses_injective(source: Pattern, path: Pattern, between: Pattern, sink: Pattern) -> bool:
    is_injective = source <= Pattern.INJECTIVE or source == Pattern.TUPLE
    return is_injective and max(path, between, sink) <= Pattern.INJECTIVE


def _try_merge(source: _Node, sink: _Node, rule: _Rule, context: Context) -> None:
    # Most merges fail whatever lies between, and need no walk.
    if not rule(source.group.pattern, source.path_pattern, Pattern.ELEMENTWISE, sink.group.pattern):
        return
    max_size = context.options.max_group_size
    on_paths, pending = {source}, [source]
    while pending and len(on_paths) <= max_size:
        found = [u for u in pending.pop().users if u is not sink and u not in on_paths]
        on_paths.update(found)
        pending += found
    groups = {node.group for node in on_paths} - {sink.group}
    inner = groups - {source.group}
    size = context.rules["fuse_ops.merged_size"](
        len(source.group.members), [len(g.members) for g in inner], len(sink.group.members)
    )
    if pending or size > max_size:
        return
    between = max((g.pattern for g in inner), default=Pattern.ELEMENTWISE)
    if not rule(source.group.pattern, source.path_pattern, between, sink.group.pattern):
        return
    merged = sink.group
    for group in groups:
        # A group with a reduction keeps its pattern, so that it takes on no second one.
        if group.pattern == Pattern.OUT_ELEMENTWISE_FUSABLE:
            merged.pattern = group.pattern
        merged.members += group.members
        for member in group.members:
            member.group = merged


def _merged_size(source: int, between: Sequence[int], sink: int) -> int:
    """From the sizes of the groups at both ends, and on every path between them."""
    return source + sum(between) + sink


def _group_result(group: Sequence[ir.Binding], function: ir.Function) -> ir.Binding:
    """The last binding post-dominates the others. It may well be unused."""
    return group[-1]


def _outline(
    function: ir.Function, groups: list[list[ir.Binding]], names: ir.Namer, rules: Rules
) -> list[ir.Function]:
    """The new functions, and last the caller. A call stands where its group's result stood."""
    types = function.types()
    outlined: list[ir.Function] = []
    replacements: dict[str, ir.Binding] = {}
    for group in groups:
        if len(group) == 1:
            replacements[group[0].name] = group[0]
            continue
        result = rules["fuse_ops.result"](group, function)
        kernels = [b.value.callee for b in group if isinstance(b.value, ir.CallTIR)]
        inside = {binding.name for binding in group}
        args = tuple(dict.fromkeys(a for b in group for a in b.value.args if a not in inside))
        params = tuple(ir.Param(arg, types[arg]) for arg in args)
        sizes = rules["fuse_ops.size_params"](params, group)
        name = names.fresh("_".join(["fused", *kernels[:4]]))
        outlined.append(
            ir.Function(
                name, params, tuple(group), result.name, sizes, private=True, primitive=True
            )
        )
        call = ir.Call(name, args, tuple(map(ir.var, sizes)))
        replacements[result.name] = ir.Binding(result.name, result.type, call)
    body = tuple(replacements[b.name] for b in function.body if b.name in replacements)
    return [*outlined, function.around(body)]


STEPS: Rules = {
    "fuse_ops.merged_size": _merged_size,
    "fuse_ops.result": _group_result,
    "fuse_ops.size_params": ir.unbound_sizes,
}
