import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from occfast import RobustClassifier, RobustRecall
from occfast.data import occlude
from tests.precision import assert_as_precise
from tests.recall.pictures import pictures

TRAINING, LABELS = pictures()
OCCLUDED = occlude(pictures(seed=1)[0], 0.35).images


@parametrize_with_checks([RobustRecall(), RobustClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_recall_rescues_recognition():
    classifier = RobustClassifier(9).fit(TRAINING, LABELS)
    assert classifier.score(OCCLUDED, LABELS) == 1
    assert classifier.set_params(n_iter=0).score(OCCLUDED, LABELS) < 0.7


@pytest.mark.parametrize("method", ["paper", "spatial"])
def test_the_probabilities_are_equations_8_and_9_for_the_restored_image(method):
    classifier = RobustClassifier(9, method=method).fit(TRAINING, LABELS)
    rows = classifier.recall(OCCLUDED).restored.reshape(60, -1) - classifier.mean_
    arrays = rows, classifier.encoder_, classifier.readout_, classifier.bias_
    plain, logits = (x @ u.T @ v.T + bias for x, u, v, bias in (map(np.float32, arrays), arrays))
    assert not logits[:, -1].any()
    probabilities = classifier.predict_proba(OCCLUDED), softmax(plain, axis=1), softmax(logits, axis=1)
    assert_as_precise(*map(torch.tensor, probabilities))
    np.testing.assert_array_equal(classifier.predict(OCCLUDED), logits.argmax(axis=1))


@pytest.mark.parametrize("method", ["paper", "spatial"])
def test_0_to_1_and_0_to_255_give_the_same_probabilities(method):
    images = occlude(pictures(seed=1)[0], 0.1).images
    whole, unit = (
        RobustClassifier(9, method=method).fit(TRAINING / white, LABELS).predict_proba(images / white)
        for white in (1, 255)
    )
    np.testing.assert_allclose(whole, unit, atol=1e-5)


def test_both_work_in_a_pipeline_and_a_grid_search():
    search = GridSearchCV(RobustClassifier(), {"n_components": [1, 9], "method": ["paper", "auto"]}, cv=2)
    assert search.fit(TRAINING, LABELS).best_score_ == 1
    pipeline = make_pipeline(RobustRecall(image_shape=(16, 13)), StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"robustrecall__n_components": [9, 12]}, cv=2).fit(TRAINING.reshape(60, -1), LABELS)
    assert search.score(OCCLUDED.reshape(60, -1), LABELS) == 1


@pytest.mark.filterwarnings("error")
def test_one_image_a_class_is_enough():
    classifier = RobustClassifier().fit(*pictures(classes=30, each=1))
    images, labels = pictures(classes=30, each=1, seed=1)
    assert np.mean(classifier.predict(occlude(images, 0.3).images) == labels) > 0.9


def test_identical_images_give_the_classes_shares():
    classifier = RobustClassifier().fit(np.ones((4, 5, 5)), ["a", "a", "a", "b"])
    np.testing.assert_allclose(classifier.predict_proba(np.ones((1, 5, 5))), [[0.75, 0.25]], atol=1e-3)


def test_training_that_is_cut_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        RobustClassifier(max_iter=2).fit(TRAINING, LABELS)


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({"memory_weight": 0}, LABELS, "memory_weight must be a positive number"),
        ({"ridge": np.nan}, LABELS, "ridge must be a positive number"),
        ({}, LABELS[1:], "inconsistent numbers of samples"),
        ({}, ["ann"] * 60, "one class: 'ann'"),
    ],
)
def test_a_fit_that_fails_names_the_cause_and_leaves_the_model_whole(settings, labels, message):
    classifier = RobustClassifier(9).fit(TRAINING, LABELS)
    with pytest.raises(ValueError, match=message):
        classifier.set_params(**settings).fit(TRAINING[:, :8], labels)
    assert classifier.score(OCCLUDED, LABELS) == 1


def test_an_unfitted_classifier_says_so():
    with pytest.raises(NotFittedError):
        RobustClassifier().predict(OCCLUDED)
