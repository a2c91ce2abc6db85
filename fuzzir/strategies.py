"""The campaign's generator as Hypothesis strategies, for property tests of compilers."""

from hypothesis import assume
from hypothesis import strategies as st

from fuzzir.case import Case
from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import Draw
from fuzzir.targets.mini.generation import CAPABILITIES
from fuzzir_compiler import ir

__all__ = ["broken_cases", "cases", "modules"]


class _HypothesisDraw(Draw):
    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def integer(self, low: int, high: int) -> int:
        return low if low == high else self._draw(st.integers(low, high))


@st.composite
def cases(draw: st.DrawFn, *, min_ops: int = 1, max_ops: int = 8) -> Case:
    """Valid, defined cases, with their inputs and with settings for the mini compiler."""
    ops = draw(st.integers(min_ops, max_ops))
    return draw_case(_HypothesisDraw(draw), ops=ops, broken_share=0, capabilities=CAPABILITIES)[0]


@st.composite
def broken_cases(draw: st.DrawFn, *, min_ops: int = 1, max_ops: int = 8) -> Case:
    """Cases that one change has made invalid."""
    ops = draw(st.integers(min_ops, max_ops))
    case, _ = draw_case(_HypothesisDraw(draw), ops=ops, broken_share=1, capabilities=CAPABILITIES)
    assume(case.expect == "refuse")
    return case


def modules(*, min_ops: int = 1, max_ops: int = 8) -> st.SearchStrategy[ir.Module]:
    return cases(min_ops=min_ops, max_ops=max_ops).map(lambda case: case.module)
