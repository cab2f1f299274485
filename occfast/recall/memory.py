"""The auto-associative memory (section 2 of the paper)."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from occfast.recall.axes import principal_axes
from occfast.recall.base import RecallEstimator
from occfast.storage import FileFormat
from occfast_kernels.cpu.recall.batch import restored_dtype


class RobustRecall(OneToOneFeatureMixin, TransformerMixin, RecallEstimator):
    """Learns clean images, then finds the occluded pixels of others and restores them from memory.

    Images are (N, height, width), (N, height, width, channels) or flat rows, in any units. Results come back in the
    same shape and units: float64 for float64 and for integers of over 16 bits, and float32 for anything else.

    Args:
        n_components: The number of hidden units, H. By default 40, or fewer for few or tiny images.
        n_iter: Iterations of recall: by default 50 for "paper" and 8 for "spatial".
        method: "paper" is the published iteration. "spatial" also models the occluder and its extent, and needs to know
            the images' shape. "auto" is "spatial" where the shape is known, and "paper" otherwise.
        center: Subtract the mean image. False gives the paper's equation 1.
        image_shape: The shape of the image that each flat row holds.

    Attributes:
        encoder_, decoder_: (H, M) weights. The memory's output is `(x - mean_) @ encoder_.T @ decoder_ + mean_`.
        mean_: (M,) the mean image, or zeros.
        spread_: The root mean square distance of a training pixel from the mean image.
        image_shape_: The shape of an image, or None for flat rows.
        spatial_: The noise and the prior that the "spatial" method uses, or None for flat rows.
    """

    _format = FileFormat("RobustRecall", 1)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_iter: int | None = None,
        method: str = "auto",
        center: bool = True,
        image_shape: tuple[int, ...] | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_iter = n_iter
        self.method = method
        self.center = center
        self.image_shape = image_shape

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn clean images: (N, height, width), (N, height, width, channels) or rows (N, M). `y` is ignored."""
        training = self._prepare(X)
        axes = principal_axes(training.rows, training.n_components)
        self._keep(X, training, axes, axes.copy())
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Images (N, ...) of the fitted shape, or rows (N, M), with their occluded pixels restored."""
        images = self._check_images(X)
        restored = np.empty(images.shape, restored_dtype(images.dtype))
        for chunk in self._chunks(images):
            self._restore(images, chunk, restored[chunk])
        return restored

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
