"""Read the same five outputs from a plain vision transformer or from a convolutional network."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lcl_torch.ops.tokens import attend, attention_reach, class_token_attention


class Outputs(NamedTuple):
    last: Tensor  # [B, N, D]: what each patch is
    middle: Tensor  # [B, N, D']: an earlier layer, which keeps more of a patch's look and place
    reach: Tensor  # [B, N, R]: see `attention_reach`
    attention: Tensor  # [B, N]: how much each patch stands out, mean 1
    summary: Tensor  # [B, D]: the whole image


class TransformerReader(nn.Module):
    """Runs a timm `VisionTransformer` block by block, to get at its queries and keys."""

    def __init__(self, model: Any, middle: float, reach: tuple[float, ...]) -> None:
        super().__init__()
        self.model = model
        self.stride: int = model.patch_embed.patch_size[0]
        last = len(model.blocks) - 1
        self.middle_block = round(middle * last)
        self.reach_blocks = {round(depth * last) for depth in reach}
        self._embeddings: dict[tuple[int, int], Tensor] = {}

    def _embedding(self, rows: int, columns: int) -> Tensor:
        """Resampling the positions is slow, so each grid's are kept, unless the network is being traced."""
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return self._resampled_embedding(rows, columns)
        if (rows, columns) not in self._embeddings:
            self._embeddings[rows, columns] = self._resampled_embedding(rows, columns)
        return self._embeddings[rows, columns]

    def _resampled_embedding(self, rows: int, columns: int) -> Tensor:
        """[1, prefix + N, D]: the prefix tokens, and the position embedding of each patch."""
        from timm.layers import resample_abs_pos_embed

        model = self.model
        prefix = [getattr(model, name, None) for name in ("cls_token", "dist_token", "reg_token")]
        tokens = F.pad(torch.cat([token for token in prefix if token is not None], dim=1), (0, 0, 0, rows * columns))
        if model.pos_embed is None:
            return tokens
        unplaced = model.num_prefix_tokens if model.no_embed_class else 0  # prefix tokens that have no position
        positions = resample_abs_pos_embed(
            model.pos_embed, [rows, columns], model.patch_embed.grid_size, model.num_prefix_tokens - unplaced
        )
        return tokens + F.pad(positions, (0, 0, unplaced, 0))

    def forward(self, pixels: Tensor) -> Outputs:
        model, prefix = self.model, self.model.num_prefix_tokens
        patches = model.patch_embed(pixels)
        count, rows, columns, _ = patches.shape
        x = self._embedding(rows, columns).repeat(count, 1, 1)
        x[:, prefix:] += patches.flatten(1, 2)
        x = model.norm_pre(x)
        reach = []
        for depth, block in enumerate(model.blocks):
            layer = block.attn
            q, k, v = layer.qkv(block.norm1(x)).unflatten(-1, (3, layer.num_heads, -1)).permute(2, 0, 3, 1, 4)
            q, k = layer.q_norm(q), layer.k_norm(k)
            x += block.ls1(layer.proj(layer.norm(attend(q, k, v).transpose(1, 2).flatten(2))))
            x += block.ls2(block.mlp(block.norm2(x)))
            if depth in self.reach_blocks:
                reach.append(attention_reach(q[:, :, prefix:], k[:, :, prefix:], rows, columns))
            if depth == self.middle_block:
                middle = F.layer_norm(x[:, prefix:], x.shape[-1:])
        x = model.norm(x)
        attention = class_token_attention(q[:, :, 0], k[:, :, prefix:])
        return Outputs(x[:, prefix:], middle, torch.cat(reach, dim=-1), attention, x[:, 0])


class ConvolutionalReader(nn.Module):
    """The last two maps of a timm `features_only` model, on the grid of the finer one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.stride: int = model.feature_info.reduction()[0]

    def forward(self, pixels: Tensor) -> Outputs:
        grid = (pixels.shape[2] // self.stride, pixels.shape[3] // self.stride)
        maps = (F.interpolate(level.float(), grid, mode="bilinear") for level in self.model(pixels))
        middle, last = (level.flatten(2).transpose(1, 2) for level in maps)
        strength = last.norm(dim=-1) + 1e-6  # there is no attention: strong activations stand in for it
        no_reach = torch.zeros_like(last[..., :1])
        return Outputs(last, middle, no_reach, strength / strength.mean(dim=1, keepdim=True), last.mean(dim=1))
