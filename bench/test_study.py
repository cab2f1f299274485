"""What the training loop and `evaluate` cost over the bare steps inside them. The loop's target is at most 10%."""

import pytest
import torch

from bench.turns import DEVICE, seconds
from occfast import data, sequence_loss, study

SCENES = data.OSMNIST(data.SHIPPED_DIGITS, fresh=True)


@pytest.fixture
def overhead(benchmark, say):
    """Time a whole job and its bare steps in turn, so that a busy moment of the machine slows both."""

    def overhead(whole, bare, images):
        benchmark.group = "study"
        in_all, in_steps = benchmark.pedantic(seconds, (whole, bare), {"rounds": 7})
        extra, rate = in_all / in_steps - 1, images / in_all
        benchmark.extra_info.update({"images a second": rate, "over the bare steps": extra})
        say(f"{rate:,.0f} images a second, {extra:+.1%} over the bare steps")

    return overhead


@pytest.mark.parametrize("name", ["fast", "paper"])
@pytest.mark.parametrize(("variant", "images"), [("B", 16_000), ("BLT", 4000)])
def test_training(overhead, tmp_path_factory, variant, images, name):
    """All of `train`, with its folder, checkpoint and progress bar, against steps on one batch that lies ready."""
    recipe = study.Recipe.named(name, images=images * (1 if DEVICE == "cpu" else 500))
    model = study.build_model(variant, SCENES, recipe).to(DEVICE)
    trainer = study.Trainer(study.build_model(variant, SCENES, recipe).to(DEVICE), SCENES, recipe)
    trainer.update()
    pixels, labels = SCENES.batch(slice(recipe.batch_size))
    x = data.to_float(pixels)

    def step():
        trainer.model.zero_grad()
        sequence_loss(trainer.model(x), labels, recipe.loss).backward()
        trainer.optimiser.step()

    def bare():
        for _ in range(trainer.updates):
            step() if trainer._graph is None else trainer._graph.replay()

    def whole():
        model.reset_parameters()
        study.train(model, SCENES, recipe, tmp_path_factory.mktemp("run"))

    overhead(whole, bare, trainer.updates * recipe.batch_size)


@pytest.mark.parametrize(("variant", "images"), [("B", 20_000), ("BLT", 4000)])
@torch.no_grad()
def test_evaluation(overhead, variant, images):
    scenes = data.Sample(SCENES, images)
    model = study.build_model(variant, scenes, study.Recipe(1)).to(DEVICE).eval()
    x = data.to_float(scenes.batch(slice(500)).images).to(DEVICE)
    overhead(lambda: study.evaluate(model, scenes), lambda: [model(x) for _ in range(images // 500)], images)
