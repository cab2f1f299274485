"""The classifier that shares its hidden units with the memory (section 3 of the paper)."""

import math
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_scalar, column_or_1d

from occfast.recall.base import RecallEstimator
from occfast.recall.training import train_jointly
from occfast.storage import FileFormat
from occfast_kernels.cpu.recall.batch import restored_dtype


class RobustClassifier(ClassifierMixin, RecallEstimator):
    """Learns clean images and their labels, then restores occluded images and classifies them.

    A multinomial logit reads the memory's hidden units, and the two are trained together.

    Args:
        n_components, n_iter, method, center, image_shape: As for `RobustRecall`.
        memory_weight: The paper's lambda, the weight of the memory's squared error against the log-likelihood of the
            labels. The error is measured in units of the images' mean squared distance from their mean.
        ridge: The penalty on the squared weights from pixels to logits, in the same units.
        max_iter: The most iterations of L-BFGS in training.

    Attributes:
        classes_: The labels, sorted.
        readout_, bias_: (K, H) and (K,). The logits are `(restored - mean_) @ encoder_.T @ readout_.T + bias_`, and the
            last class's is zero.
        n_iter_: The iterations that training took.
        encoder_, decoder_, mean_, spread_, image_shape_, spatial_: As for `RobustRecall`.
    """

    _format = FileFormat("RobustClassifier", 1)
    _saved_arrays = (*RecallEstimator._saved_arrays, "readout_", "bias_")

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_iter: int | None = None,
        method: str = "auto",
        center: bool = True,
        image_shape: tuple[int, ...] | None = None,
        memory_weight: float = 1.0,
        ridge: float = 0.01,
        max_iter: int = 1000,
    ) -> None:
        self.n_components = n_components
        self.n_iter = n_iter
        self.method = method
        self.center = center
        self.image_shape = image_shape
        self.memory_weight = memory_weight
        self.ridge = ridge
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn clean images, shaped as for `RobustRecall`, and their labels (N,)."""
        for name, value in (("memory_weight", self.memory_weight), ("ridge", self.ridge)):
            if not (isinstance(value, Real) and 0 < value < math.inf):
                raise ValueError(f"{name} must be a positive number, got {value!r}")
        max_iter = check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        training = self._prepare(X)
        y = column_or_1d(y, warn=True)
        check_consistent_length(training.rows, y)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # One picture a person is no mistake.
            check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must have at least two classes, got one class: {classes.tolist()[0]!r}")

        # As for images of mean length one, so that the defaults suit every size.
        size = training.rows.shape[1]
        memory_weight, ridge = self.memory_weight / size, self.ridge * size
        network, iterations = train_jointly(
            training.rows, labels, training.n_components, memory_weight, ridge, max_iter
        )
        if iterations >= max_iter:
            warnings.warn(f"training did not converge in max_iter={max_iter} iterations", ConvergenceWarning, 2)
        self._keep(X, training, network.encoder, network.decoder)
        self.classes_, self.n_iter_ = classes, iterations
        self.readout_, self.bias_ = network.readout / training.spread, network.bias
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """(N, K) probabilities of `classes_`, for the restored images."""
        images = self._check_images(X)
        probabilities = np.empty((len(images), len(self.classes_)))
        for chunk in self._chunks(images):
            probabilities[chunk] = softmax(self._logits(images, chunk), axis=1)
        return probabilities

    def predict(self, X: ArrayLike) -> np.ndarray:
        """(N,) labels: the most probable one of each restored image."""
        images = self._check_images(X)
        labels = np.empty(len(images), self.classes_.dtype)
        for chunk in self._chunks(images):
            labels[chunk] = self.classes_[self._logits(images, chunk).argmax(axis=1)]
        return labels

    def _logits(self, images: np.ndarray, chunk: slice) -> np.ndarray:
        restored = np.empty(images[chunk].shape, restored_dtype(images.dtype))
        self._restore(images, chunk, restored)
        # einsum wakes none of BLAS's threads, which would spin while the next chunk is recalled.
        return np.einsum("nh,kh->nk", self._project(restored, chunk, restored), self.readout_) + self.bias_

    def _settings(self) -> dict[str, Any]:
        classes = self.classes_.astype(np.int64) if self.classes_.dtype.kind in "mM" else self.classes_
        labels = {"classes": classes.tolist(), "classes_dtype": self.classes_.dtype.str}
        return super()._settings() | labels | {"training_iterations": self.n_iter_}

    @classmethod
    def _rebuild(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        classifier = super()._rebuild(settings, arrays)
        classifier.classes_ = np.array(settings["classes"], settings["classes_dtype"])
        classifier.n_iter_ = settings["training_iterations"]
        return classifier
