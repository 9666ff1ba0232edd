"""Learned proposals: the boxes that OWL-ViT (Minderer et al., 2022) predicts for an image, with no prompt."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_convert

from lcl_torch.data.images import Images
from lcl_torch.errors import UserError
from lcl_torch.features.backbone import MOST_LANES, PASSES_PER_LANE
from lcl_torch.features.weights import RANDOM, WEIGHTS_FILE, checksum, download
from lcl_torch.ops.tokens import attend, quantize
from lcl_torch.runtime.hardware import Hardware
from lcl_torch.runtime.lanes import side_by_side
from lcl_torch.runtime.store import Arrays

FILES = (WEIGHTS_FILE, "config.json", "vocab.json", "merges.txt", "tokenizer_config.json", "special_tokens_map.json")
WAY_OUT = "pass localizer.model.weights=FOLDER with its files, or experiment=tags_only, which needs no proposal model"
TINY = "tiny"  # as a name, with random weights: a few narrow layers, for tests
MEAN, STD = (122.771, 116.746, 104.094), (68.501, 66.632, 70.323)  # CLIP's, of pixels in 0..255
PROMPT_TOKENS = 16  # the most that the text encoder reads
BYTES_PER_VALUE, LARGEST_PASS = 100, 32  # the memory of a pass, for each value of a token


@dataclass(frozen=True)
class ProposalSettings:
    """The `localizer.model` settings."""

    name: str
    weights: str | None = None
    size: int = 768  # the side of the square that each image is stretched to

    def __post_init__(self) -> None:
        if self.size % 32 or not 128 <= self.size <= 2048:
            raise UserError(f"localizer.model.size={self.size} is not a multiple of 32 from 128 to 2048.")


class ProposalModel:
    """An `Extractor`. An image's record has a row for each proposal: `boxes` (xyxy, as shares of the image),
    `embedding` (int8, of any length), `shift` and `scale`. A prompt's logit is (cosine + shift) × scale.
    """

    title = "proposals"

    def __init__(self, settings: ProposalSettings, hardware: Hardware) -> None:
        self.settings, self.hardware = settings, hardware
        self._running = threading.Lock()  # without a cache, loader threads run the network

    @cached_property
    def _folder(self) -> Path | None:
        name, weights = self.settings.name, self.settings.weights
        if weights == RANDOM:
            return None
        if weights is None:
            files = [download(name, file, what=f"The proposal model {name}", way_out=WAY_OUT) for file in FILES]
            return files[0].parent
        folder = Path(weights).expanduser()
        for file in FILES:
            if not (folder / file).is_file():
                raise UserError(f"The proposal model is not in {folder}: it has no {file}.")
        return folder

    @cached_property
    def cache_key(self) -> object:
        weights = checksum(self._folder and self._folder / WEIGHTS_FILE)
        return self.settings.name, weights, self.settings.size, self.hardware.device.type, self.hardware.dtype

    @cached_property
    def network(self) -> Any:
        from transformers import AttentionInterface, OwlViTConfig, OwlViTForObjectDetection

        with torch.random.fork_rng(devices=[]), _quiet_loading():
            torch.default_generator.manual_seed(0)
            if self._folder is None:
                narrow = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
                shape: dict[str, Any] = {"text_config": narrow, "vision_config": narrow, "projection_dim": 32}
                network = OwlViTForObjectDetection(
                    OwlViTConfig(**shape) if self.settings.name == TINY else OwlViTConfig()
                )
                nn.init.normal_(network.box_head.dense2.weight, std=1e-3)  # the usual start gives boxes of no area
            else:
                network = _load(OwlViTForObjectDetection, self._folder)
        AttentionInterface.register(__name__, _attention)
        network.set_attn_implementation({"vision_config": __name__})
        for layer in network.owlvit.vision_model.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):  # or autocast would convert them on every call
                layer.to(self.hardware.dtype)
        return network.eval().requires_grad_(False).to(self.hardware.device)

    def release(self) -> None:
        """Free the network, until it is needed again."""
        vars(self).pop("network", None)

    def embed(self, prompts: Sequence[str]) -> Tensor:
        """[prompts, D] of length 1, on the device."""
        if self._folder is None:  # random weights have no vocabulary
            tokens = [[*prompt.encode()[: PROMPT_TOKENS - 1], 256] for prompt in prompts]
        else:
            from transformers import AutoTokenizer

            tokenizer = AutoTokenizer.from_pretrained(self._folder)
            tokens = tokenizer(list(prompts), truncation=True, max_length=PROMPT_TOKENS)["input_ids"]
        # The encoder reads left to right, and is pooled at the highest token, the end mark: padding changes nothing.
        padded = self.hardware.put(np.array([own + [0] * (PROMPT_TOKENS - len(own)) for own in tokens]))
        with torch.no_grad():
            parts = [self.network.owlvit.get_text_features(part).pooler_output for part in padded.split(256)]
        return F.normalize(torch.cat(parts), dim=-1)

    @property
    def _count(self) -> int:
        return (self.settings.size // self.network.config.vision_config.patch_size) ** 2

    @property
    def _pass_size(self) -> int:
        values = self._count * self.network.config.vision_config.hidden_size
        return self.hardware.chunk_size(values * BYTES_PER_VALUE, most=LARGEST_PASS) if self.hardware.on_gpu else 1

    @property
    def _lanes(self) -> int:
        return 1 if self.hardware.on_gpu else min(MOST_LANES, torch.get_num_threads())

    @property
    def chunk_size(self) -> int:
        return self._pass_size if self._lanes == 1 else self._lanes * PASSES_PER_LANE

    def order(self, images: Images) -> np.ndarray:
        return np.arange(len(images))

    def stored_bytes(self, sizes: np.ndarray) -> int:
        return len(sizes) * self._count * (self.network.config.text_config.hidden_size + 6 * 4)

    def load(self, images: Images, image: int) -> np.ndarray:
        side = self.settings.size
        short_to_long = images.sizes[image].max() / images.sizes[image].min()
        return np.asarray(images.open(image, int(side * short_to_long)).resize((side, side), Image.Resampling.BICUBIC))

    def compute(self, inputs: Sequence[np.ndarray]) -> list[Arrays]:
        with self._running:
            size = self._pass_size  # builds the network, which each lane would otherwise do
            passes = [np.stack(inputs[first : first + size]) for first in range(0, len(inputs), size)]
            outputs = side_by_side(self._propose, passes, self._lanes)
        arrays = {name: torch.cat([own[name] for own in outputs]).cpu().numpy() for name in outputs[0]}
        return [{name: array[row] for name, array in arrays.items()} for row in range(len(inputs))]

    @torch.no_grad()
    def _propose(self, pixels: np.ndarray) -> dict[str, Tensor]:
        network, put = self.network, self.hardware.put
        resized = self.settings.size != network.config.vision_config.image_size
        x = (put(pixels) - put(torch.tensor(MEAN))) / put(torch.tensor(STD))
        with self.hardware.autocast():
            grid = network.image_embedder(x.permute(0, 3, 1, 2), resized)[0].float()
        tokens, head = grid.flatten(1, 2), network.class_head  # in fp32: bf16 would move a side by whole pixels
        return {
            "boxes": box_convert(network.box_predictor(tokens, grid, resized), "cxcywh", "xyxy").clamp(0, 1),
            "embedding": quantize(head.dense0(tokens))[0],
            "shift": head.logit_shift(tokens)[..., 0],
            "scale": F.elu(head.logit_scale(tokens))[..., 0] + 1,
        }


def _attention(
    module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, *_: Any, **__: Any
) -> tuple[Tensor, None]:
    """`attend`, which is the faster on a CPU, in the form that transformers calls. Images need no mask."""
    return attend(queries, keys, values).transpose(1, 2), None


def _load(kind: Any, folder: Path) -> Any:
    try:
        network, loaded = kind.from_pretrained(folder, use_kernels=False, output_loading_info=True)
    except Exception as error:  # transformers, safetensors and json each have errors of their own
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{folder} does not load as an OWL-ViT model: {cause}") from error
    if loaded["missing_keys"]:
        raise UserError(f"{folder} does not load as an OWL-ViT model: it has no {min(loaded['missing_keys'])}.")
    return network


@contextmanager
def _quiet_loading() -> Iterator[None]:
    """Without transformers' progress bar and its table of the weights."""
    from transformers.utils import logging

    level, hook = (
        logging.get_verbosity(),
        logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True})),
    )
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)
