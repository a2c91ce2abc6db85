"""Rewrites an index so that a row-major offset taken apart and put together again cancels."""

from fuzzir_compiler.ir import Index, Ranges, symbolic


def cancel_divisions(index: Index, ranges: Ranges) -> Index:
    """An equal index without floormod, in which chained floordivs are one and idle ones are gone.

    With `x % d` as `x - d * (x // d)`, the digits of `x` in any mixed radix sum back to `x`.
    Every divisor must be positive, as the verifier ensures.
    """

    def quotient(dividend: Index, divisor: Index) -> Index:
        inner = symbolic.as_atom(dividend)
        if inner is not None and inner.op == "floordiv":
            dividend, divisor = inner.left, inner.right * divisor
        return (
            0 if ranges.proves_within(dividend, divisor) else symbolic.floordiv(dividend, divisor)
        )

    def rewrite(atom: symbolic.Atom) -> Index:
        original = symbolic.from_atom(atom)
        if original.variables.isdisjoint(extents):
            return original
        if atom.op == "var":
            return 0 if extents[atom.text] == 1 else original
        left, right = (symbolic.rewrite_atoms(side, rewrite) for side in (atom.left, atom.right))
        if atom.op == "floordiv":
            return quotient(left, right)
        if atom.op == "floormod":
            return left - right * quotient(left, right)
        return symbolic.OPERATIONS[atom.op](left, right)

    extents = dict(ranges.loops)
    return symbolic.rewrite_atoms(index, rewrite)
