"""The default path's ops and pipeline on other devices than the CPU."""

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import lcl_torch
from lcl_torch.ops import boxes, kmeans, linear, masks, tokens
from tests.conftest import TINY
from tests.test_pipeline import boxes_of, metrics_of


def inputs():
    torch.manual_seed(0)
    x, corner = torch.randn(3, 24, 8), torch.rand(3, 24, 2) * 5
    return {
        "x": x,
        "valid": torch.arange(24) < torch.tensor([[24], [20], [9]]),
        "models": torch.randn(4, 9),
        "maps": torch.rand(3, 4, 24),
        "xyxy": torch.cat([corner, corner + 3], dim=-1),
        "cluster": torch.randint(4, (3, 24)),
    }


OPS = {
    "giou": lambda xyxy, **_: boxes.box_iou_and_giou(xyxy[0], xyxy[1]),
    "nms": lambda xyxy, maps, **_: boxes.vote_and_suppress(xyxy[:, None], maps, 5, 0.4, 0.6, 0),
    "nearest": lambda x, **_: kmeans.nearest_centre(x, x[:, :4]),
    "clusters": lambda x, cluster, valid, **_: kmeans.sum_by_cluster(x, cluster, valid.float(), 4),
    "groups": lambda x, cluster, **_: kmeans.sum_by_group(x, cluster[:, 0], 4),
    "move": lambda x, maps, **_: kmeans.move_centres(x, maps[:, 0], x.flip(0), maps[:, 1], 0.8, True),
    "top": lambda maps, valid, **_: linear.top_share_weights(maps, valid, 0.2),
    "logistic": lambda x, models, maps, **_: linear.logistic_sums(x[:, :4], models, maps.permute(2, 0, 1)[:2]),
    "softmax": lambda x, models, maps, **_: linear.softmax_sums(x[0], models, maps[0]),
    "step": lambda models, **_: linear.momentum_step(models, models.flip(0), models.flip(1), 0.1, 0.01),
    "diffuse": lambda maps, x, valid, **_: masks.diffuse(maps, x, valid, 4.0, 2),
    "mask_boxes": lambda maps, **_: masks.mask_boxes(maps),
    "quantize": lambda x, **_: tokens.quantize(x)[1],
    "attention": lambda x, **_: tokens.class_token_attention(x[None, :, 0], x[None]),
    "reach": lambda x, **_: tokens.attention_reach(x[None], x[None], 4, 6),
}


@pytest.mark.parametrize("name", OPS)
def test_ops_make_no_tensor_on_another_device(name):
    """Fake tensors check devices as real ones do, and fail on any wait for a value."""
    values = inputs()
    with FakeTensorMode():
        result = OPS[name](**{key: torch.empty(v.shape, dtype=v.dtype, device="meta") for key, v in values.items()})
    assert {tensor.device.type for tensor in (result if isinstance(result, tuple) else [result])} == {"meta"}


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPS)
def test_ops_match_the_cpu(name):
    on_gpu = OPS[name](**{key: value.cuda() for key, value in inputs().items()})
    torch.testing.assert_close(on_gpu, OPS[name](**inputs()), check_device=False, rtol=1e-4, atol=1e-4)


@pytest.mark.gpu
def test_the_default_pipeline_matches_the_cpu(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    trainers = [{"accelerator": kind, "precision": "32-true"} for kind in ("cpu", "gpu")]
    on_cpu, on_gpu = (lcl_torch.train(demo, out=tmp_path / t["accelerator"], trainer=t, **TINY) for t in trainers)
    assert metrics_of(on_gpu)["stages"]["detector"]["peak_gpu_memory_mb"] > 0
    best = [{box[:2]: box[2] for box in sorted(boxes_of(run), key=lambda box: box[3])} for run in (on_cpu, on_gpu)]
    assert best[0].keys() == best[1].keys()
    assert np.mean([np.allclose(best[0][pair], best[1][pair], atol=2) for pair in best[0]]) > 0.9
    image = demo / "JPEGImages" / "val_0000.jpg"
    first, second = (lcl_torch.load(on_gpu, **trainer).predict(image, min_score=0.01)[0] for trainer in trainers)
    np.testing.assert_allclose(first.scores[0], second.scores[0], atol=1e-3)


@pytest.mark.gpu
def test_the_same_seed_gives_the_same_boxes_on_a_gpu(demo, tmp_path):
    first, second = (lcl_torch.train(demo, out=tmp_path / n, cache=tmp_path / f"cache {n}", **TINY) for n in "ab")
    assert "bfloat16" in metrics_of(first)["hardware"] or not torch.cuda.is_bf16_supported()
    assert boxes_of(first) == boxes_of(second)
