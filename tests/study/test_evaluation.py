import torch

from occfast import BLT
from occfast.data import OSMNIST, SHIPPED_DIGITS, to_float
from occfast.study import Evaluation, evaluate
from occfast.study.figures import draw_corrections


def guessing(guesses, labels):
    return Evaluation(torch.eye(10)[torch.tensor(guesses)], torch.tensor(labels))


def test_errors_and_changes_of_mind_are_counted():
    evaluation = guessing([[0, 1], [2, 0], [3, 3], [0, 4]], [1, 2, 3, 4])
    assert evaluation.error == [0.5, 0.25]
    assert evaluation.corrected.tolist() == [True, False, False, True]
    assert evaluation.reverted.tolist() == [False, True, False, False]


def test_logits_that_are_not_numbers_are_never_right():
    assert Evaluation(torch.full((1, 1, 3), torch.nan), torch.tensor([0])).error == [1]


def test_every_scene_is_scored_in_eval_mode_and_the_mode_comes_back():
    model, scenes = BLT(channels=(4,), steps=2), OSMNIST(SHIPPED_DIGITS, train=False, scenes_per_digit=1)
    evaluation = evaluate(model, scenes, batch_size=300, progress=False)
    assert model.training
    images, labels = scenes.batch(slice(None))
    assert torch.equal(evaluation.labels, labels)
    torch.testing.assert_close(evaluation.logits, model.eval()(to_float(images)))


def test_the_figure_shows_only_corrected_scenes():
    scenes = OSMNIST(SHIPPED_DIGITS, train=False)
    first, second = scenes.batch([0, 1]).labels.tolist()
    wrong = (second + 1) % 10
    figure = draw_corrections(scenes, guessing([[first, first], [wrong, second]], [first, second]))
    assert [axes.get_title() for axes in figure.axes] == [f"Target: {second}", f"Step 1: {wrong}", f"Step 2: {second}"]
    assert not draw_corrections(scenes, guessing([[first, first]], [first])).axes
