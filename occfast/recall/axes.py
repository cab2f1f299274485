"""The principal axes of the training images. The first H of them are the memory that minimises equation 2."""

import numpy as np
import scipy.linalg
from sklearn.utils.extmath import svd_flip

_LARGE = 1024  # Up to this size, waking SciPy's BLAS beside NumPy's costs more than finding only a few axes saves.


class Spectrum:
    """The `most` principal axes of some rows, or all, the most important first. `power` is each one's sum of squares.

    Axes beyond the rank of the rows are zero, since rounding alone would choose their direction.
    """

    def __init__(self, rows: np.ndarray, most: int | None = None) -> None:
        self._rows, self._tall = rows, len(rows) >= rows.shape[1]
        gram = rows.T @ rows if self._tall else rows @ rows.T
        if most and len(gram) > _LARGE:
            found = scipy.linalg.eigh(gram, subset_by_index=(len(gram) - most, len(gram) - 1))
        else:
            found = np.linalg.eigh(gram)
        power, vectors = (array[..., ::-1][..., :most] for array in found)
        real = power > 1e-13 * max(power[0], 1)
        self.power, self._vectors = power * real, vectors * real

    def scores(self) -> np.ndarray:
        """rows @ axes.T, in float32."""
        if self._tall:
            return self._rows.astype(np.float32) @ self._vectors.astype(np.float32)
        return (self._vectors * np.sqrt(self.power)).astype(np.float32, order="C")

    def combine(self, weights: np.ndarray) -> np.ndarray:
        """weights @ axes."""
        if self._tall:
            return weights @ self._vectors.T
        return weights / np.sqrt(np.where(self.power > 0, self.power, 1)) @ self._vectors.T @ self._rows


def principal_axes(rows: np.ndarray, most: int | None = None) -> np.ndarray:
    """The axes as rows, each with its largest value positive."""
    spectrum = Spectrum(rows, most)
    return svd_flip(None, spectrum.combine(np.eye(len(spectrum.power))), u_based_decision=False)[1]
