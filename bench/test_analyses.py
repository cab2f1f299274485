"""Each analysis beside the same figures in plain PyTorch."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import occfast
from bench.peers import Plain
from occfast import data, study

TABLE = "Analyses, ms"
CONFIDENCES = np.linspace(0, 1, 12).tolist()


@pytest.fixture(scope="module", params=[2000, 100_000, 1_000_000])
def scored(request):
    scenes = data.OSMNIST(data.SHIPPED_DIGITS, train=False, scenes_per_digit=request.param // 2000)
    labels = torch.randint(10, (len(scenes),))
    logits = 2 * torch.randn(len(scenes), 4, 10) + 4 * torch.eye(10)[labels, None]
    return f"{len(scenes):,} scenes", scenes, logits, labels


def test_error_by_step(race, scored):
    name, _, logits, labels = scored

    def plain():
        right = logits.argmax(-1) == labels[:, None]
        first = right[:, :1]
        return [flags.float().mean(0) for flags in (~right, right & ~first, first & ~right)]

    race(TABLE, f"Error by step, {name}", lambda: study.error_by_step(study.Evaluation(logits, labels)), plain)


def test_softmax_over_time(race, scored):
    name, _, logits, labels = scored

    def plain():
        softmax, target = logits.softmax(-1), torch.nn.functional.one_hot(labels, 10)[:, None]
        parts = (softmax * target).sum(-1), (softmax * (1 - target)).amax(-1), -softmax.xlogy(softmax).sum(-1)
        return [part.mean(0) for part in parts]

    race(TABLE, f"Softmax over time, {name}", lambda: study.softmax_over_time(study.Evaluation(logits, labels)), plain)


def test_error_by_occlusion(race, scored):
    name, scenes, logits, labels = scored

    def plain():
        tenths, wrong = (scenes.details(slice(None)).occlusion * 10).round(), logits.argmax(-1) != labels[:, None]
        return [wrong[tenths == tenth].float().mean(0) for tenth in tenths.unique()]

    def ours():
        study.error_by_occlusion(study.Evaluation(logits, labels), scenes)

    race(TABLE, f"Error by occlusion, {name}", ours, plain)


def test_early_exit_curve(race, scored):
    name, _, logits, labels = scored

    def plain():
        reached, guesses = logits.softmax(-1).max(-1)
        reached[:, -1] = 1
        stops = [(reached >= confidence).int().argmax(1, keepdim=True) for confidence in CONFIDENCES]
        return [(stop.float().mean(), (guesses.gather(1, stop)[:, 0] == labels).float().mean()) for stop in stops]

    def ours():
        study.early_exit_curve(study.Evaluation(logits, labels), CONFIDENCES)

    race(TABLE, f"Early-exit curve, {name}", ours, plain)


@torch.no_grad()
def plain_error(model, scenes):
    return sum(int((model(x)[:, -1].argmax(-1) != y).sum()) for x, y in DataLoader(scenes, 100)) / len(scenes)


@pytest.mark.parametrize("count", [20, 200, 2000])
def test_evaluating(race, count):
    model = occfast.BLT.pretrained("os-mnist-stereo")
    scenes, plain = data.Sample(data.OSMNIST(data.SHIPPED_DIGITS, train=False), count), Plain(model)

    def ours():
        study.evaluate(model, scenes, progress=False)

    race(TABLE, f"Evaluate, {count:,} scenes", ours, lambda: plain_error(plain, scenes))


@pytest.mark.parametrize("count", [20, 200])
def test_lesions(race, count):
    model = occfast.BLT.pretrained("os-mnist-stereo")
    scenes = data.Sample(data.OSMNIST(data.SHIPPED_DIGITS, train=False), count)

    def error(cut, scale):
        plain = Plain(model)
        for name, weight in plain.named_parameters():
            weight.data *= scale if name.endswith(cut) else 1
        return plain_error(plain, scenes)

    def plain():
        return [error(cut, scale) for scale in (0, 0.5) for cut in ("lateral", "top_down", ("lateral", "top_down"))]

    race(
        TABLE, f"Lesions, {count} scenes", lambda: study.lesion_effects(model, scenes, (0, 0.5), progress=False), plain
    )
