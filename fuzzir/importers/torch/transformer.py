"""The fused operators of `nn.TransformerEncoderLayer`'s fast path, which a strict export keeps."""

from collections.abc import Mapping

from fuzzir.importers.composites.network import attention, linear
from fuzzir.importers.composites.shape import sliced, swapped
from fuzzir.importers.torch.call import Call, Rule

_PADDING_MASK = 1


def _multi_head_attention(
    c: Call,
    query: str,
    key: str,
    value: str,
    embed_dim: int,
    num_head: int,
    qkv_weight: str,
    qkv_bias: str,
    proj_weight: str,
    proj_bias: str,
    mask: str | None,
    mask_type: int | None,
    need_weights: bool = False,
    average_attn_weights: bool = True,
) -> str:
    """Operands are (batch, sequence, features). The mask hides a key wherever it is not 0."""
    b, heads = c.builder, []
    for number, x in enumerate((query, key, value)):
        start, end = number * embed_dim, (number + 1) * embed_dim
        weight, bias = (sliced(b, each, 0, start, end) for each in (qkv_weight, qkv_bias))
        shape = [*c.shape(x)[:2], num_head, embed_dim // num_head]
        heads.append(swapped(b, b.reshape(linear(b, x, weight, bias), shape), 1, 2))
    if mask is not None:
        mask = c.op("logical_not", c.as_(mask, "bool"))
        if mask_type == _PADDING_MASK and c.rank(mask) == 2:
            mask = c.op("expand_dims", mask, axes=(1, 2))
    mixed = swapped(b, attention(b, heads[0], heads[1], heads[2], mask), 1, 2)
    return linear(b, b.reshape(mixed, c.shape(query)), proj_weight, proj_bias)


def _encoder_layer(
    c: Call,
    x: str,
    embed_dim: int,
    num_heads: int,
    qkv_weight: str,
    qkv_bias: str,
    proj_weight: str,
    proj_bias: str,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: str,
    norm_bias_1: str,
    norm_weight_2: str,
    norm_bias_2: str,
    ffn_weight_1: str,
    ffn_bias_1: str,
    ffn_weight_2: str,
    ffn_bias_2: str,
    mask: str | None,
    mask_type: int | None,
) -> str:
    def attend(x: str) -> str:
        weights = (qkv_weight, qkv_bias, proj_weight, proj_bias)
        return _multi_head_attention(c, x, x, x, embed_dim, num_heads, *weights, mask, mask_type)

    def feed_forward(x: str) -> str:
        hidden = c.op(
            "gelu" if use_gelu else "relu", linear(c.builder, x, ffn_weight_1, ffn_bias_1)
        )
        return linear(c.builder, hidden, ffn_weight_2, ffn_bias_2)

    blocks = [(attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)]
    for block, weight, bias in blocks:
        norm = {"weight": weight, "bias": bias, "epsilon": eps}
        if norm_first:
            x = c.op("add", x, block(c.op("layer_norm", x, **norm)))
        else:
            x = c.op("layer_norm", c.op("add", x, block(x)), **norm)
    return x


RULES: Mapping[str, Rule] = {
    "_native_multi_head_attention": _multi_head_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
}
