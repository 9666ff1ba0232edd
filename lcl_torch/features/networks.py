"""Read the same five outputs from a vision transformer, or from a network with a pyramid of maps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lcl_torch.ops.tokens import attend, attention_reach, class_token_attention


class Outputs(NamedTuple):
    last: Tensor  # [B, N, D]: what each patch is
    middle: Tensor  # [B, N, D']: an earlier layer, which keeps more of a patch's look and place
    reach: Tensor  # [B, N, R]: see `attention_reach`
    attention: Tensor  # [B, N]: how much each patch stands out, mean 1
    summary: Tensor  # [B, D]: the whole image


class _Attentions(TorchFunctionMode):
    """Notes the queries and keys [B, heads, N, d] of some blocks as attention gets them: normalised and rotated.

    A mode belongs to its thread, so passes that run side by side do not mix, as they would with hooks.
    """

    def __init__(self, blocks: set[int]) -> None:
        super().__init__()
        self.blocks, self.calls = blocks, 0
        self.seen: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.scaled_dot_product_attention:
            if self.calls in self.blocks:
                self.seen[self.calls] = args[:2]
            self.calls += 1
        return func(*args, **(kwargs or {}))


class TransformerReader(nn.Module):
    """A timm transformer with one grid of patches, through its own `forward_intermediates`."""

    def __init__(self, model: Any, middle: float, reach: tuple[float, ...]) -> None:
        super().__init__()
        self.model = model
        self.stride: int = model.feature_info[0]["reduction"]
        self.last_block = len(model.blocks) - 1
        self.middle_block = round(middle * self.last_block)
        self.reach_blocks = {round(depth * self.last_block) for depth in reach}
        for layer in model.modules():
            if hasattr(layer, "fused_attn"):  # TIMM_FUSED_ATTN=0 would hide the queries and keys
                layer.fused_attn = True

    def forward(self, pixels: Tensor) -> Outputs:
        model, prefix = self.model, self.model.num_prefix_tokens
        rows, columns = pixels.shape[2] // self.stride, pixels.shape[3] // self.stride
        with _Attentions({*self.reach_blocks, self.last_block}) as attentions:
            x, (middle,) = model.forward_intermediates(pixels, [self.middle_block], output_fmt="NLC")
        if attentions.calls != len(model.blocks):
            raise ValueError("its blocks do not have one attention each")
        patches = {depth: (q[:, :, prefix:], k[:, :, prefix:]) for depth, (q, k) in attentions.seen.items()}
        reach = [attention_reach(*patches[depth], rows, columns) for depth in sorted(self.reach_blocks)]
        queries, keys = patches[self.last_block]
        if getattr(model, "embeds", model).cls_token is not None:  # NaFlex keeps it in `embeds`
            query, summary = attentions.seen[self.last_block][0][:, :, 0], x[:, 0]
        else:  # the mean patch asks in its place, and the model pools as it was trained to
            query, summary = queries.mean(dim=2), model.forward_head(x, pre_logits=True)
        middle = F.layer_norm(middle, middle.shape[-1:])
        return Outputs(x[:, prefix:], middle, torch.cat(reach, dim=-1), class_token_attention(query, keys), summary)


class PlainTransformerReader(TransformerReader):
    """The same outputs sooner, for the plainest kind: it keeps resampled positions, and picks the attention kernel."""

    def __init__(self, model: Any, middle: float, reach: tuple[float, ...]) -> None:
        super().__init__(model, middle, reach)
        self._embeddings: dict[tuple[int, int], Tensor] = {}

    @staticmethod
    def fits(model: Any) -> bool:
        from timm.layers import Attention
        from timm.models.vision_transformer import Block

        block = model.blocks[0]
        plain = type(block) is Block and type(block.attn) is Attention and getattr(block.attn, "gate", None) is None
        return plain and getattr(model, "cls_token", None) is not None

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


class PyramidReader(nn.Module):
    """The last two maps of a timm `features_only` model, on the grid of the finer one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.stride: int = model.feature_info.reduction()[0]
        self.channels_last = getattr(model, "output_fmt", None) == "NHWC"

    def forward(self, pixels: Tensor) -> Outputs:
        grid = (pixels.shape[2] // self.stride, pixels.shape[3] // self.stride)
        levels = [level.permute(0, 3, 1, 2) if self.channels_last else level for level in self.model(pixels)]
        if [level.shape[1] for level in levels] != self.model.feature_info.channels():
            raise ValueError("its maps do not have the channels that timm lists")
        maps = (F.interpolate(level.float(), grid, mode="bilinear") for level in levels)
        middle, last = (level.flatten(2).transpose(1, 2) for level in maps)
        strength = last.norm(dim=-1) + 1e-6  # there is no attention: strong activations stand in for it
        no_reach = torch.zeros_like(last[..., :1])
        return Outputs(last, middle, no_reach, strength / strength.mean(dim=1, keepdim=True), last.mean(dim=1))
