"""The default localizer, on a stand-in for the proposal model whose regions' looks are known."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import try_to_load_from_cache
from hypothesis import given
from hypothesis import strategies as st

import lcl_torch
from lcl_torch import cli, config
from lcl_torch.errors import UserError
from lcl_torch.evaluation.scorer import Scorer
from lcl_torch.features.proposals import ProposalModel, ProposalSettings
from lcl_torch.localizers.proposals.exemplars import exemplar_cues
from lcl_torch.localizers.proposals.names import name_trust, prompts_for, trust_in
from lcl_torch.ops.boxes import box_area, box_cover, box_iou
from lcl_torch.structures.tags import Tags
from tests.conftest import TINY, command, public_data

OWL = "google/owlvit-base-patch32"
REGIONS, WIDTH = 24, 32


class Planted(ProposalModel):
    """Proposes each object with its class's look, among as object-like boxes that look alike in all images."""

    cache_key = "planted"

    def __init__(self, data, hardware):
        super().__init__(ProposalSettings("tiny", "random"), hardware)
        self.data, self.looks = data, F.normalize(torch.randn(40, WIDTH, generator=torch.manual_seed(0)), dim=1)

    def embed(self, prompts):
        return torch.zeros(len(prompts), WIDTH)  # no name says anything

    def load(self, images, image):
        rng, truth = np.random.default_rng(image), self.data.truth[self.data.truth.image == image]
        corner = rng.uniform(0, 0.7, (REGIONS, 2))
        boxes, kind = np.hstack([corner, corner + rng.uniform(0.1, 0.3, (REGIONS, 2))]), rng.integers(10, 16, REGIONS)
        boxes[: len(truth)], kind[: len(truth)] = truth.xyxy.numpy() / np.tile(images.sizes[image], 2), truth.label
        embedding = (self.looks[kind].numpy() + rng.normal(0, 0.05, (REGIONS, WIDTH))) * 100
        shift, scale = rng.normal(-0.2, 0.01, REGIONS), np.full(REGIONS, 15)
        floats = {"boxes": boxes, "shift": shift, "scale": scale}
        return {name: own.astype(np.float32) for name, own in floats.items()} | {"embedding": embedding.astype(np.int8)}

    def compute(self, inputs):
        return list(inputs)


def localizer(*overrides):
    return config.train_job(config.compose_config("train", ["out=unused", *overrides])).localizer


@pytest.fixture
def localize(demo_data, demo_features, stage, monkeypatch):
    model = Planted(demo_data, stage.hardware)
    monkeypatch.setattr("lcl_torch.localizers.proposals.localizer.ProposalModel", lambda *_: model)
    own = localizer("localizer.model.name=planted")
    return lambda tags=demo_data.tags: own.localize(demo_features, tags, stage.then("localizer", tags.fingerprint()))


def test_the_regions_that_go_with_a_tag_are_selected(localize, demo_data):
    found, truth = localize(), demo_data.truth
    assert Scorer(demo_data.tags, truth, "voc").localization(found.boxes)["corloc"]["mean"] > 90
    sure = found.boxes[found.boxes.score > 0.25]
    same = (sure.image[:, None] == truth.image) & (sure.label[:, None] == truth.label)
    hit = same & (box_iou(sure.xyxy[:, None], truth.xyxy) > 0.5)
    assert hit.any(dim=1).float().mean() > 0.9
    assert {category.label for category in found.categories} == set(range(len(demo_data.tags.classes)))


def test_every_tag_and_nothing_else_gets_a_box_however_few_images_it_has(localize, demo_data):
    tags = demo_data.tags
    rare = tags.with_state(np.column_stack([tags.images_of[0][1:], 0 * tags.images_of[0][1:]]), 3)
    boxes = localize(rare).boxes
    assert set(zip(boxes.image.tolist(), boxes.label.tolist(), strict=True)) == set(map(tuple, rare.pairs.tolist()))
    assert ((boxes.score > 0) & (boxes.score <= 1)).all()


def test_an_exemplar_is_not_matched_in_its_own_image():
    positive, negative = torch.tensor([[[1.0, 0.2, 0.4]]]), torch.tensor([[[0.3, 0.3]]])
    cues = exemplar_cues(positive, negative, negative[..., :0], torch.tensor([[[False, True, True]]]))
    assert {name: round(float(value), 4) for name, value in cues.items()} == {
        "with": 0.4,
        "without": 0.3,
        "contrast": 0,
        "untagged": 0,
    }


def test_a_name_is_trusted_only_if_it_ranks_the_images_with_confidence():
    high, low = np.array([0.0, 0.5, 1.0]), np.array([-4.0, -3.5, -5.0])
    assert trust_in(high, low) > 0.9
    assert trust_in(high, high) == trust_in(low, high) == 0
    assert trust_in(high - 7, low - 7) < 0.1


def test_a_name_is_tried_on_the_few_negatives_of_a_large_set(stage):
    tags = Tags.from_pairs(["a"], 5005, np.arange(5000), np.zeros(5000, np.int64))
    regions = SimpleNamespace(each=lambda images: [{"best_named": [float(image >= 5000)]} for image in images])
    assert name_trust(regions, tags, stage).tolist() == [0]


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.integers(1, 9), st.integers(1, 9))
def test_a_box_covers_as_many_cells_as_its_area(shares, rows, columns):
    box = (torch.tensor(shares).view(2, 2).sort(dim=0).values * torch.tensor([columns, rows])).flatten()
    torch.testing.assert_close(box_cover(box, rows, columns).sum(), box_area(box), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "typed",
    ["prompts=[Rust: an orange spot, a:b: it's black]", 'prompts={rust:"an orange spot", a:b:"it\'s black"}'],
)
def test_prompts_replace_names(typed):
    prompts = localizer(cli.as_typed(typed, False)).prompts
    assert prompts_for(["a:b", "leaf_miner", "rust"], prompts) == ["it's black", "leaf miner", "an orange spot"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompts": {"unicorn": "a horse"}}, "unicorn: a horse.*not a class"),
        ({"prompts": ["a horse"]}, "a horse.*not a class, a colon"),
        ({"localizer.model.size": 100}, "multiple of 32"),
        ({"localizer.model.weights": "."}, "has no model.safetensors"),
    ],
)
def test_bad_settings_are_refused_before_any_work(demo, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        lcl_torch.train(demo, out=tmp_path / "run", cache=tmp_path / "cache", **TINY | settings)
    assert not list(tmp_path.glob("cache/proposals*"))


def test_prompts_are_refused_where_nothing_reads_them(demo, tmp_path):
    with pytest.raises(UserError, match="prompts"):
        lcl_torch.train(demo, out=tmp_path, experiment="tags_only", prompts={"ring": "a hoop"})


def test_without_the_proposal_model_the_error_names_the_preset_that_needs_none(demo, tmp_path):
    offline = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    done = command("train", f"data.path={demo}", f"out={tmp_path / 'run'}", "backbone.weights=random", env=offline)
    assert done.returncode == 1 and "experiment=tags_only" in done.stderr and not (tmp_path / "run").exists()


def test_cached_proposals_are_those_of_transformers_own_pass(demo_data, engine):
    hardware = replace(engine.hardware, dtype=torch.float32)
    model = ProposalModel(ProposalSettings("tiny", "random"), hardware)
    pixels = model.load(demo_data.images, 0)
    (record,), query = model.compute([pixels]), model.embed(["a"])
    assert (box_area(torch.tensor(record["boxes"])) > 1e-4).all()
    model.network.set_attn_implementation("eager")
    x = (torch.tensor(pixels) / 255 - torch.tensor([0.48145466, 0.4578275, 0.40821073])) / torch.tensor(
        [0.26862954, 0.26130258, 0.27577711]
    )
    expected = model.network(torch.tensor([[ord("a"), 256]]), x.permute(2, 0, 1)[None])
    cosine = (F.normalize(torch.tensor(record["embedding"]).float(), dim=1) @ query[0]).numpy()
    np.testing.assert_allclose(
        (cosine + record["shift"]) * record["scale"], expected.logits[0, :, 0], atol=0.05, rtol=0.02
    )
    centre, sides = expected.pred_boxes[0].chunk(2, dim=1)
    np.testing.assert_allclose(record["boxes"][:, :2], (centre - sides / 2).clamp(0, 1), atol=2e-3)


@pytest.mark.simulated_gpu
@pytest.mark.skipif(not isinstance(try_to_load_from_cache(OWL, "model.safetensors"), str), reason="a large download")
def test_the_pretrained_models_find_fruit_in_photos(simulated_gpu, tmp_path):
    (tmp_path / "data").mkdir()
    for file in sorted(public_data("suite/fruit/train").iterdir())[:16]:  # a photo and its labels
        shutil.copy(file, tmp_path / "data")
    run = lcl_torch.train(tmp_path / "data", out=tmp_path / "run", detector="none", report=False)
    assert json.loads((run / "metrics.json").read_bytes())["localizer"]["corloc"]["mean"] > 50
