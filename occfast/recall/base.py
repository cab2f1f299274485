"""What the memory and the classifier share: checked input, the standard units, recall itself, and saving."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, check_scalar, validate_data

from occfast.arguments import one_of
from occfast.recall.appearance import fit_appearance
from occfast.recall.preparation import TrainingSet, prepare
from occfast.storage import FileFormat
from occfast_kernels.cpu.recall import paper, spatial
from occfast_kernels.cpu.recall.batch import DTYPES, LIMIT, Batch, describe, restored_dtype
from occfast_kernels.cpu.recall.spatial_model import Model

DEFAULT_ITERATIONS = {"paper": 50, "spatial": 8}
# Values in one call of a kernel. It bounds the memory for converting input, and the wait after Ctrl-C.
_CHUNK = 2**22


@dataclass(frozen=True)
class Recalled:
    """The result of recall. All but `sigma` have the input's shape, and all but `certainty` its units.

    Attributes:
        restored: The input, with doubtful pixels replaced from memory.
        reconstruction: The memory's output for `restored`.
        certainty: From 0 for an occluded pixel to 1 for a visible one.
        sigma: For each image, the deviation of its visible pixels from the memory.
    """

    restored: np.ndarray
    reconstruction: np.ndarray
    certainty: np.ndarray
    sigma: np.ndarray


class RecallEstimator(BaseEstimator):
    """A linear auto-associative memory with robust recall. A subclass fits its weights."""

    _format: ClassVar[FileFormat]
    _saved_arrays: ClassVar[tuple[str, ...]] = ("mean_", "encoder_", "decoder_")

    n_components: int | None
    n_iter: int | None
    method: str
    center: bool
    image_shape: tuple[int, ...] | None

    def recall(self, X: ArrayLike) -> Recalled:
        """Restore images (N, ...) of the fitted shape, or rows (N, M), and say how far each pixel was trusted."""
        images = self._check_images(X)
        dtype = restored_dtype(images.dtype)
        restored, reconstruction = np.empty(images.shape, dtype), np.empty(images.shape, dtype)
        certainty, sigma = np.empty(images.shape, np.float32), np.empty(len(images), dtype)
        for chunk in self._chunks(images):
            sigma[chunk] = self._restore(images, chunk, restored[chunk], certainty[chunk])
            self._project(restored[chunk], chunk, reconstruction[chunk])
        return Recalled(restored, reconstruction, certainty, sigma)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to a safetensors file."""
        check_is_fitted(self, "mean_")
        arrays = {name: getattr(self, name) for name in self._saved_arrays}
        if self.spatial_ is not None:
            arrays |= dict(zip(Model._fields[1:], self.spatial_[1:], strict=True))
        tensors = {name: torch.from_numpy(np.require(array, None, ("C", "W"))) for name, array in arrays.items()}
        self._format.write(path, self._settings(), tensors)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote."""
        stored = cls._format.read(path)
        try:
            return cls._rebuild(stored.settings, {name: value.numpy() for name, value in stored.tensors.items()})
        except (KeyError, TypeError) as error:
            raise ValueError(f"{path} is a damaged {cls._format.kind} ({error!r})") from error

    def _settings(self) -> dict[str, Any]:
        return {
            "parameters": {name: np.asarray(value).tolist() for name, value in self.get_params().items()},
            "spread": self.spread_,
            "image_shape": self.image_shape_,
            "feature_names": list(getattr(self, "feature_names_in_", ())),
        }

    @classmethod
    def _rebuild(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        estimator = cls(**{name: _lists_as_tuples(value) for name, value in settings["parameters"].items()})
        for name in cls._saved_arrays:
            setattr(estimator, name, arrays[name])
        estimator.n_features_in_, estimator.spread_ = len(estimator.mean_), settings["spread"]
        estimator.image_shape_ = shape = _lists_as_tuples(settings["image_shape"])
        estimator.spatial_ = shape and Model(shape, *(arrays[name] for name in Model._fields[1:]))
        if settings["feature_names"]:
            estimator.feature_names_in_ = np.array(settings["feature_names"], object)
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _keep(self, X: ArrayLike, training: TrainingSet, encoder: np.ndarray, decoder: np.ndarray) -> None:
        """Take on the fitted weights. Nothing is set before this, so a fit that fails leaves the old model whole."""
        shape, model = training.image_shape, None
        if shape is not None:
            model = fit_appearance(training.rows, training.mean / training.spread, encoder, decoder, shape)
        validate_data(self, X, skip_check_array=True)
        self.n_features_in_ = len(training.mean)
        self.mean_, self.spread_, self.image_shape_ = training.mean, training.spread, shape
        self.encoder_, self.decoder_, self.spatial_ = encoder, decoder, model

    def _prepare(self, X: ArrayLike) -> TrainingSet:
        training = prepare(X, self.n_components, self.center, self.image_shape)
        self._plan(training.image_shape)
        return training

    def _plan(self, image_shape: tuple[int, ...] | None) -> tuple[str, int]:
        """The method and the number of iterations. Both may be changed after fitting."""
        one_of("method", self.method, ("auto", *DEFAULT_ITERATIONS))
        if self.method == "spatial" and image_shape is None:
            raise ValueError("method='spatial' needs images: fit on (N, height, width), or give image_shape")
        method = "paper" if self.method == "paper" or image_shape is None else "spatial"
        n_iter = DEFAULT_ITERATIONS[method] if self.n_iter is None else self.n_iter
        return method, int(check_scalar(n_iter, "n_iter", Integral, min_val=0))

    def _check_images(self, X: ArrayLike) -> np.ndarray:
        """X as an array of the fitted size. The kernels check that it is finite, as they read it."""
        if not hasattr(self, "mean_"):
            check_is_fitted(self, "mean_")
        sizes = self.image_shape_, self.mean_.shape
        # scikit-learn's checks take longer than the recall of a small image.
        plain = type(X) is np.ndarray and X.dtype.kind in "uif" and not hasattr(self, "feature_names_in_")
        images: Any = X
        if not (plain and images.shape[1:] in sizes):
            images = check_array(X, allow_nd=True, ensure_all_finite=False, estimator=self)
            if images.shape == self.image_shape_ and images.shape[1:] not in sizes:
                raise ValueError(f"X has shape {images.shape}, which is one image: pass a batch, such as image[None]")
            if images.ndim == 2:
                validate_data(self, X, reset=False, skip_check_array=True)
            elif images.shape[1:] != self.image_shape_:
                fitted = self.image_shape_ or self.mean_.shape
                raise ValueError(f"X has images of shape {images.shape[1:]}, but the memory was fitted on {fitted}")
        return images

    def _chunks(self, images: np.ndarray) -> Iterator[slice]:
        step = max(_CHUNK // len(self.mean_), 8 * torch.get_num_threads())
        return (slice(first, first + step) for first in range(0, len(images), step))

    def _restore(
        self, images: np.ndarray, chunk: slice, restored: np.ndarray, certainty: np.ndarray | None = None
    ) -> np.ndarray:
        """Recall a chunk of the images into contiguous arrays of its shape, and return its sigmas."""
        method, n_iter = self._plan(self.image_shape_)
        with self._batch(images[chunk], chunk.start, restored, certainty) as (batch, sigma):
            if method == "spatial" and n_iter and self.spatial_:
                spatial.recall(batch, self.mean_ / self.spread_, self.spatial_, n_iter)
            else:
                paper.recall(batch, self.encoder_, self.decoder_, n_iter)
        return sigma * np.float64(self.spread_)

    def _project(self, restored: np.ndarray, chunk: slice, reconstruction: np.ndarray) -> np.ndarray:
        """Write the memory's output for a restored chunk, and return its hidden units."""
        with self._batch(restored, chunk.start, reconstruction) as (batch, _):
            return paper.project(batch, self.encoder_, self.decoder_) * np.float64(self.spread_)

    @contextlib.contextmanager
    def _batch(
        self, images: np.ndarray, first: int, restored: np.ndarray, certainty: np.ndarray | None = None
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        """Describe the arrays to a kernel, keep them alive while it runs, and then name any image that it refused."""
        dtype = images.dtype if images.dtype in DTYPES else restored.dtype
        rows = np.ascontiguousarray(images, dtype).reshape(-1, len(self.mean_))
        mean, sigma = np.ascontiguousarray(self.mean_, np.float64), np.empty(len(rows), np.float32)
        certainty = None if certainty is None else certainty.reshape(rows.shape)
        yield describe(rows, mean, self.spread_, restored.reshape(rows.shape), certainty, sigma), sigma
        for refused in np.flatnonzero(np.isnan(sigma)):
            finite = np.isfinite(rows[refused]).all()
            fault = f"a value over {LIMIT:g} times the training set's spread" if finite else "NaN or infinity"
            raise ValueError(f"image {first + refused} of X contains {fault}")


def _lists_as_tuples(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
