import torch

from occfast.data import OSMNIST, SHIPPED_DIGITS, Sample


def test_a_sample_is_some_of_the_sets_own_scenes():
    scenes = OSMNIST(SHIPPED_DIGITS, train=False)
    sample = Sample(scenes, 50)
    assert len(sample) == len(set(sample.indices)) == 50
    torch.testing.assert_close(sample.batch([3, -1]), scenes.batch(sample.indices[[3, 49]]))
    torch.testing.assert_close(sample.details(slice(None)), scenes.details(sample.indices))
    assert Sample(sample, 99).indices.tolist() == list(range(50))
