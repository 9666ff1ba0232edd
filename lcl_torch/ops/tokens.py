"""Patch tokens: storing them small, and reading attention's shape."""

import torch
import torch.nn.functional as F
from torch import Tensor


def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
    """[..., D] to int8 and a float32 scale [..., 1] for each vector."""
    x = x.float()
    scale = x.abs().amax(dim=-1, keepdim=True).clamp_min(1e-12) / 127
    return (x / scale).round_().to(torch.int8), scale


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Scaled dot-product attention on [B, heads, N, d]."""
    if queries.is_cpu and queries.dtype == torch.bfloat16:
        # PyTorch's fused CPU kernel leaves AVX-512's bf16 products unused. Centring the keys changes no
        # softmax, and keeps the logits small enough for bf16.
        keys = (keys - keys.mean(dim=-2, keepdim=True)) * keys.shape[-1] ** -0.5
        heads = zip(queries.unbind(1), keys.unbind(1), values.unbind(1), strict=True)
        return torch.stack([(q @ k.mT).softmax(dim=-1) @ v for q, k, v in heads], dim=2).transpose(1, 2)
    return F.scaled_dot_product_attention(queries, keys, values)


def class_token_attention(query: Tensor, keys: Tensor) -> Tensor:
    """How much the class token [B, heads, d] looks at each patch [B, heads, N, d]. [B, N], mean 1."""
    logits = (keys @ query[..., None]).squeeze(-1).float() / keys.shape[-1] ** 0.5
    return logits.softmax(dim=-1).mean(dim=1) * keys.shape[-2]


def attention_reach(queries: Tensor, keys: Tensor, rows: int, columns: int) -> Tensor:
    """How far each patch's attention reaches left, up, right and down: log(1 + patches).

    Attention stays within an instance more than tokens' similarity does, so this hints at where the
    patch's own object ends. Inputs are [B, heads, rows × columns, d]; the result is [B, N, heads × 4].
    """
    position = torch.arange(rows * columns, device=keys.device)
    row = position // columns
    column = position - row * columns  # ONNX export has no remainder by a free size
    # Attending to one-hot rows and columns gives the marginals without the N × N matrix. The fused
    # kernels want values as wide as the keys; an exported graph cannot have a varying number of such parts.
    width = rows + columns if torch.compiler.is_exporting() else keys.shape[-1]
    count = 1 if torch.compiler.is_exporting() else -(-(rows + columns) // width)
    slots = torch.arange(count * width, device=keys.device)
    one_hot = ((slots == column[:, None]) | (slots == columns + row[:, None])).to(keys.dtype)
    values = one_hot.unflatten(1, (count, width)).unbind(1)
    parts = [attend(queries, keys, v.expand(*keys.shape[:-1], width).contiguous()) for v in values]
    marginals = torch.cat(parts, dim=-1)[..., : rows + columns].float()
    across, down = slots[:columns] - column[:, None], slots[:rows] - row[:, None]  # [N, columns], [N, rows]
    by_column, by_row = marginals.split([columns, rows], dim=-1)
    sides = [(by_column, -across), (by_row, -down), (by_column, across), (by_row, down)]
    reach = torch.stack([(mass * offset.clamp_min(0)).sum(dim=-1) for mass, offset in sides], dim=-1)
    return reach.log1p().transpose(1, 2).flatten(2)
