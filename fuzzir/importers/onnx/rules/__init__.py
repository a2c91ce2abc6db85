"""The rule for each ONNX operator. One that has none may still have a body in the standard."""

from collections.abc import Mapping

from fuzzir.importers.onnx.node import Rule
from fuzzir.importers.onnx.rules import elementwise, image, network, reduction, shape

RULES: Mapping[str, Rule] = {
    **elementwise.RULES,
    **shape.RULES,
    **reduction.RULES,
    **network.RULES,
    **image.RULES,
}
