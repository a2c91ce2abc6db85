"""SimplifyIndices: apply the index rules from the inside out, wherever a kernel has an index.

A statement is left as it was if its simpler form can no longer be proved in bounds.
"""

from collections.abc import Callable
from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context, Rules
from fuzzir_compiler.ir import Index, Ranges, symbolic
from fuzzir_compiler.ir.verifier.bounds import check_indexing
from fuzzir_compiler.ir.verifier.kernel import check_loop_kinds
from fuzzir_compiler.kernel.index_rules import BY_OPERATION


def settle_term(ranges: Ranges, term: Index) -> Index:
    """A term of a sum becomes a constant if it can take only one value."""
    low, high = ranges.interval(term)
    return int(low) if low == high else term


STEPS: Rules = {"index.ranges": Ranges, "index.term": settle_term}
RULES: Rules = {f"index.{rule.__name__}": rule for rules in BY_OPERATION.values() for rule in rules}
REJOIN = "index.rejoin_digits"
_OWN_RULES: Rules = {**RULES, **STEPS}


def simplify_index(
    index: Index,
    ranges: Ranges,
    rules: Rules = _OWN_RULES,
    fire: Callable[[str], None] = lambda name: None,
) -> Index:
    if isinstance(index, int) or index.name is not None:
        return index

    def rewrite(atom: symbolic.Atom) -> Index:
        if atom.op == "var":
            return 0 if (atom.text, 1) in ranges.loops else ir.var(atom.text)
        left, right = (
            simplify_index(side, ranges, rules, fire) for side in (atom.left, atom.right)
        )
        rebuilt = symbolic.OPERATIONS[atom.op](left, right)
        now = symbolic.as_atom(rebuilt)
        if now is None or now.op != atom.op or _divides_by_zero(rebuilt):
            return rebuilt
        for rule in BY_OPERATION[atom.op]:
            name = f"index.{rule.__name__}"
            if (simpler := rules[name](ranges, now.left, now.right)) is not None:
                fire(name)
                return simplify_index(simpler, ranges, rules, fire)
        return rebuilt

    rejoined = _rejoined(symbolic.rewrite_atoms(index, rewrite), fire)
    terms = (symbolic.from_terms([term]) for term in symbolic.terms_of(rejoined))
    return sum(rules["index.term"](ranges, term) for term in terms)


def _divides_by_zero(index: Index) -> bool:
    """A branch that is never taken may, and the rules take every divisor to be positive."""
    return any(a.right == 0 and a.op in ("floordiv", "floormod") for a in symbolic.atoms(index))


def _rejoined(index: Index, fire: Callable[[str], None]) -> Index:
    """d * (x // d) + x % d is x."""
    terms = symbolic.terms_of(index)
    for monomial, coefficient in terms:
        match monomial:
            case [atom] if atom.op == "floormod" and atom.right != 0:
                high = atom.left // atom.right * atom.right * coefficient
                if high != 0 and set(symbolic.terms_of(high)) <= set(terms):
                    fire(REJOIN)
                    return index - high + (atom.left - symbolic.from_atom(atom)) * coefficient
    return index


def simplify_indices(module: ir.Module, context: Context) -> ir.Module:
    def kernel(each: ir.Kernel) -> ir.Kernel:
        body = tuple(_statement(stmt, each, context) for stmt in each.body)
        return each if body == each.body else replace(each, body=body)

    return module.with_kernels(map(kernel, module.kernels))


def _has_operation(index: Index) -> bool:
    """Whether there is a floordiv, floormod, min or max for the rules to work on."""
    if isinstance(index, int) or index.name:
        return False
    return any(atom.op != "var" for monomial, _ in index.terms for atom in monomial)


def _indices(stmt: ir.Stmt) -> set[Index]:
    found: set[Index] = set()
    for store in ir.stores_in([stmt]):
        found.update(store.indices)
        for node in ir.subexpressions(store.value):
            if isinstance(node, ir.Load):
                found.update(node.indices)
            elif isinstance(node, ir.IndexValue):
                found.add(node.index)
    return found


def _map_indices(store: ir.Store, change: Callable[[Index], Index]) -> ir.Store:
    def leaf(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load):
            return node.at(tuple(map(change, node.indices)))
        return ir.IndexValue(change(node.index)) if isinstance(node, ir.IndexValue) else node

    indices = tuple(map(change, store.indices))
    return ir.Store(store.buffer, indices, ir.map_leaves(store.value, leaf))


def _simplified(
    stmt: ir.Stmt, loops: ir.Loops, rules: Rules, fire: Callable[[str], None]
) -> ir.Stmt:
    if isinstance(stmt, ir.For) and isinstance(stmt.extent, int) and stmt.extent <= 0:
        return stmt  # Code that never runs owes no positive divisors.
    if isinstance(stmt, ir.For):
        loops += ((stmt.variable, stmt.extent),)
        return stmt.around([_simplified(inner, loops, rules, fire) for inner in stmt.body])
    # The init runs even when the reduction is empty, and must write where the body does.
    outer = tuple(loop for loop in loops if loop[0] not in stmt.reduce)
    ranges, spatial = map(rules["index.ranges"], (loops, outer))
    # Inlining and fusion leave many copies of one index.
    done: dict[Index, Index] = {}

    def simplified(index: Index) -> Index:
        if not _has_operation(index):
            return index
        if index not in done:
            known = spatial if ir.variables(index).isdisjoint(stmt.reduce) else ranges
            done[index] = simplify_index(index, known, rules, fire)
        return done[index]

    (block,) = ir.map_stores([stmt], lambda store: _map_indices(store, simplified))
    return block


def _statement(stmt: ir.Stmt, kernel: ir.Kernel, context: Context) -> ir.Stmt:
    if not any(map(_has_operation, _indices(stmt))):
        return stmt
    fired: list[str] = []
    simpler = _simplified(stmt, (), context.rules, fired.append)
    if (
        simpler == stmt
        or any(check_indexing([simpler], kernel.buffers()))
        or any(check_loop_kinds([simpler]))
    ):
        return stmt
    for name in fired:
        context.fire(name)
    return simpler
