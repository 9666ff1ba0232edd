"""A class's name as a cue, trusted as far as the proposal model shows that it knows the name."""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from scipy import special
from torch import Tensor

from lcl_torch.data.wording import some
from lcl_torch.errors import UserError
from lcl_torch.features.proposals import ProposalModel
from lcl_torch.runtime.records import Records
from lcl_torch.runtime.stage import Stage
from lcl_torch.structures.tags import Tags, class_key

TEMPLATES = ("{}", "a photo of a {}")
QUOTES = " '\""
SAMPLE = 256  # images with a class, and as many without, on which its name is tried
CHANCE_AUC = 0.6  # up to this a name has no trust
KNOWN_LOGIT = -3.0  # words that mean nothing in an image seldom score above this


def prompts_for(classes: Sequence[str], prompts: Sequence[str]) -> list[str]:
    """Each class's words from `prompts`, which are of the form "class: words", or else its name."""
    chosen = {class_key(name): name.replace("_", " ") for name in classes}
    for prompt in prompts:
        colons = [at for at, letter in enumerate(prompt) if letter == ":"]  # a class's name may have one too
        cuts = [(class_key(prompt[:at].strip(QUOTES)), prompt[at + 1 :].strip(QUOTES)) for at in colons]
        if not (fitting := [(key, words) for key, words in cuts if key in chosen and words]):
            raise UserError(
                f'The prompt "{prompt}" is not a class, a colon and some words: the classes are {some(classes)}.'
            )
        chosen.update(fitting[-1:])
    return list(chosen.values())


def embed_prompts(model: ProposalModel, prompts: Sequence[str]) -> Tensor:
    """[prompts, E] of length 1."""
    each = model.embed([template.format(prompt) for prompt in prompts for template in TEMPLATES])
    return F.normalize(each.unflatten(0, (-1, len(TEMPLATES))).sum(dim=1), dim=-1)


def name_trust(regions: Records, tags: Tags, stage: Stage) -> np.ndarray:
    """[classes] in 0..1. A prompt has learned nothing from these images, so all their tags are held out for it."""

    def best_logits(label: int, images: np.ndarray) -> np.ndarray:
        drawn = stage.rng("names", label).permutation(images)[:SAMPLE]
        return np.array([own["best_named"][label] for own in regions.each(drawn)])

    trust = np.zeros(len(tags.classes), np.float32)
    for label in np.unique(tags.pairs[:, 1]).tolist():
        trust[label] = trust_in(
            best_logits(label, tags.images_of[label]), best_logits(label, tags.images_without(label))
        )
    return trust


def trust_in(positive: np.ndarray, negative: np.ndarray) -> float:
    """From the prompt's best logit in images with the tag and without: it must rank them, and with confidence."""
    auc = (positive[:, None] > negative).mean() if len(negative) else 1
    return float(
        np.clip((auc - CHANCE_AUC) / (1 - CHANCE_AUC), 0, 1) * special.expit(np.median(positive) - KNOWN_LOGIT)
    )
