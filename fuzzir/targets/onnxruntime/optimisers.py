"""The runtime's optimisation levels, and the optimisers that can be turned off by name."""

# From the lowest up, each with its name in the API.
LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}

# Blame goes to the last that a failure needs, so those that mostly clear the way for others come
# first. The runtime ignores a name that it does not have.
_NAMES = """
ConstantSharing CommonSubexpressionElimination EliminateIdentity CastElimination ConstantFolding
EliminateSlice UnsqueezeElimination ExpandElimination PreShapeNodeElimination NoopElimination
TransposeOptimizer TransposeOptimizer_CPUExecutionProvider ReshapeFusion DivMulFusion FuseReluClip
NotWhereFusion MatMulAddFusion GemmSumFusion GemmTransposeFusion ConvAddFusion ConvMulFusion
ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion GeluFusionL1 LayerNormFusionL1
SliceConcatToSpaceToDepthFusion GemmActivationFusion ConvActivationFusion
GeluFusionL2 LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion
GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion
SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion QuickGeluFusion SwiGluFusion
BiasSoftmaxFusion MatMulScaleFusion MatMulActivationFusion NchwcTransformer NhwcTransformer
ConvAddActivationFusion FuseFp16InitializerToFp32NodeTransformer
"""
OPTIMISERS = tuple(_NAMES.split())
