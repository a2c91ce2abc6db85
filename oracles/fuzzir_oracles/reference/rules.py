"""The table of operators. A rule is `rule(contract, *operands, **attributes)`."""

from collections.abc import Callable, Mapping

from fuzzir_oracles.bounded import Tree
from fuzzir_oracles.reference import elementwise, image, network, reduction, shape

RULES: Mapping[str, Callable[..., Tree]] = {
    **elementwise.RULES,
    **reduction.RULES,
    **network.RULES,
    **image.RULES,
    **shape.RULES,
}
