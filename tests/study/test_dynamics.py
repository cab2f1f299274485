import math

import pytest
import torch

from occfast import BLT, study
from occfast.data import OSMNIST, SHIPPED_DIGITS, Sample, to_float
from occfast.study import Evaluation, figures

SCENES = Sample(OSMNIST(SHIPPED_DIGITS, train=False), 200)


@pytest.fixture(scope="module")
def model():
    model = study.build_model("BLT", SCENES, recipe := study.Recipe(epochs=10), channels=(8, 8), steps=3)
    study.train(model, SCENES, recipe, progress=False)
    return model


@pytest.fixture(scope="module")
def evaluation(model):
    return study.evaluate(model, SCENES, progress=False)


def test_softmax_over_time():
    softmax = torch.tensor([[[0.25, 0.5, 0.25], [1, 0, 0]], [[0.25, 0.5, 0.25], [0, 0.5, 0.5]]])
    first, second = study.softmax_over_time(Evaluation(softmax.log(), torch.tensor([0, 1]))).rows
    assert first == pytest.approx((1, 0.375, 0.375, 1.5 * math.log(2)))
    assert second == pytest.approx((2, 0.75, 0.25, 0.5 * math.log(2)))


def test_changes_of_mind_are_shares_of_all_scenes_and_of_the_first_guesses():
    guesses = torch.tensor([[1, 0], [0, 0], [0, 0], [0, 1], [0, 0]])
    table = study.error_by_step(Evaluation(torch.eye(2)[guesses], torch.zeros(5, dtype=torch.int64)))
    assert table.rows == [(1, 0.2, 0, 0, 0, 0), (2, 0.2, 0.2, 0.2, 1, 0.25)]


def test_error_by_occlusion_groups_the_scenes():
    occlusion, labels = SCENES.details(slice(None)).occlusion, SCENES.batch(slice(None)).labels
    guesses = (labels + (occlusion >= 0.55)) % 10
    table = study.error_by_occlusion(Evaluation(torch.eye(10)[guesses[:, None]], labels), SCENES)
    assert sum(table.column("scenes")) == 200
    assert {row[0]: row[2] for row in table.rows} == {0.2: 0, 0.3: 0, 0.4: 0, 0.5: 0, 0.6: 1, 0.7: 1, 0.8: 1}


def test_the_early_exit_curve_is_what_the_model_does(model, evaluation):
    images, labels = SCENES.batch(slice(None))
    table = study.early_exit_curve(evaluation, [0, 0.2, 1])
    for confidence, mean_steps, accuracy in table.rows:
        decision = model.early_exit(to_float(images), confidence)
        assert mean_steps == pytest.approx(decision.reaction_time.double().mean().item())
        assert accuracy == (decision.logits.argmax(1) == labels).double().mean().item()
    assert 1 == table.rows[0][1] < table.rows[1][1] < table.rows[2][1] == 3


def test_lesions_are_those_of_the_model(model, evaluation):
    table = study.lesion_effects(model, SCENES, (0, 1), progress=False)
    assert table.columns == ("scale", "lateral", "top_down", "both")
    assert table.rows[1] == (1, *[evaluation.error[-1]] * 3)
    with model.lesion(lateral=0):
        assert table.rows[0][1] == study.evaluate(model, SCENES, progress=False).error[-1] > evaluation.error[-1]
    with pytest.raises(ValueError, match="no lateral or top-down"):
        study.lesion_effects(BLT.variant("B"), SCENES)


def test_the_figure_of_the_recurrent_weights_draws_its_table():
    table = study.recurrent_weights([study.Metrics(1, 64, 0, 0, 0, 0, 2, 1), study.Metrics(2, 128, 0, 0, 0, 0, -3, -1)])
    lines = figures.draw_recurrent_weights(table).axes[0].lines
    drawn = {line.get_label(): line.get_xydata().tolist() for line in lines[:3]}
    assert drawn == {"lateral": [[64, 2], [128, -3]], "top down": [[64, 1], [128, -1]], "both": [[64, 3], [128, -4]]}


@pytest.mark.parametrize("analysis", [study.error_by_step, study.softmax_over_time, study.early_exit_curve])
def test_logits_may_come_straight_from_a_model_and_be_changed(analysis):
    logits, labels = torch.randn(50, 3, 4), torch.randint(4, (50,))
    evaluation = study.Evaluation(logits.clone().requires_grad_(), labels)
    assert analysis(evaluation) == analysis(study.Evaluation(logits, labels))
    evaluation.logits.data.neg_()
    assert analysis(evaluation) == analysis(study.Evaluation(-logits, labels))
