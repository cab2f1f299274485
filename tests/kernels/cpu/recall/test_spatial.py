import numpy as np
import pytest

from occfast import RobustRecall
from occfast.data import occlude
from occfast.recall import reference
from occfast_kernels.cpu.recall import spatial
from occfast_kernels.cpu.recall.spatial_model import STARTS
from tests.kernels.cpu.recall.calls import assert_results_as_precise, call
from tests.recall.pictures import pictures


def best_starts(x, mean, model, n_iter):
    """Each start's results, as arrays of (start, image, ...), and their scores."""
    results, scores = zip(*(reference.spatial(x, mean, model, n_iter, start) for start in range(STARTS)), strict=True)
    return [np.stack(field) for field in zip(*results, strict=True)], np.stack(scores)


@pytest.mark.parametrize("n_iter", [1, 8])
@pytest.mark.parametrize(
    ("shape", "units"), [((16, 13), 9), ((9, 11, 3), 8), ((31, 27), 17), ((1, 30), 2), ((30, 1), 1), ((5, 4, 2), 3)]
)
def test_the_kernel_matches_the_references_best_start(shape, units, n_iter):
    memory = RobustRecall(units).fit(pictures(shape)[0])
    images = occlude(pictures(shape, each=2, seed=1)[0][:11], 0.3, "rectangle", "grey").images
    x = np.float32((images.reshape(11, -1) - memory.mean_) / memory.spread_)
    mean = np.float32(memory.mean_ / memory.spread_)
    got = call(spatial.recall, x, mean, memory.spatial_, n_iter)
    plain, _ = best_starts(x, mean, memory.spatial_, n_iter)
    exact, scores = best_starts(np.float64(x), np.float64(mean), memory.spatial_, n_iter)

    # Starts that end in the same place tie, and rounding chooses between them.
    taken = np.abs(exact[1] - got.certainty).sum(axis=2).argmin(axis=0), np.arange(len(x))
    np.testing.assert_allclose(scores[taken], scores.max(axis=0), rtol=1e-5)
    assert_results_as_precise(got, [field[taken] for field in plain], [field[taken] for field in exact])


def test_a_model_of_another_size_is_refused():
    memory = RobustRecall(3).fit(pictures()[0])
    with pytest.raises(ValueError, match="got rows of 5 values"):
        call(spatial.recall, np.zeros((1, 5)), memory.mean_, memory.spatial_, 1)
