"""Recognises a store that folds a term into an accumulator, which may be done in any order."""

from fuzzir_compiler import ir

_FOLDS = ("add", "multiply", "maximum", "minimum", "logical_and", "logical_or")


def identity(op: str, dtype: str) -> ir.Literal:
    lowest, highest = ir.extremes(dtype)
    neutral = {"multiply": 1, "logical_and": 1, "maximum": lowest, "minimum": highest}
    return ir.literal(neutral.get(op, 0), dtype)


def target_of(store: ir.Store) -> ir.Load:
    return ir.Load(store.buffer, store.indices, store.value.dtype)


def folds_of(block: ir.Block) -> list[tuple[str, ir.Expr]] | None:
    """The operation and the term of each store, if every one is a fold of its own buffer."""
    written, found = {store.buffer for store in block.body}, []
    for store in block.body:
        value = store.value
        if (
            not isinstance(value, ir.Prim)
            or value.op not in _FOLDS
            or value.args[0] != target_of(store)
        ):
            return None
        if any(load.buffer in written for load in ir.loads_in(value.args[1])):
            return None
        found.append((value.op, value.args[1]))
    return found if len(written) == len(found) else None


def terms_of(block: ir.Block) -> list[tuple[str, ir.Expr]]:
    """As `folds_of`, but a block that does not fold gives its values, with no operation."""
    return folds_of(block) or [("", store.value) for store in block.body]
