import pytest

from occfast import BLT
from occfast.data import Sample, Source
from occfast.study import Recipe, Saved, evaluate

# The error on all of MNIST's test digits. That of 2,000 scenes lies within three standard errors of it.
ERRORS = {"os-mnist-stereo": 0.067, "os-mnist-mono": 0.388}


@pytest.mark.parametrize(("name", "expected"), ERRORS.items())
def test_a_shipped_model_is_the_papers_network_and_has_its_documented_error(name, expected):
    model, saved = BLT.pretrained(name), Saved.open(name, "cpu")
    assert not model.training
    assert model.config == BLT(in_channels=1 + saved.stereo).config
    error = evaluate(model, Sample(saved.scenes(Source()), 2000), progress=False).error[-1]
    assert error == pytest.approx(expected, abs=3 * (expected * (1 - expected) / 2000) ** 0.5)


@pytest.mark.parametrize(("name", "images"), [("os-mnist-stereo", 1_000_000), ("os-mnist-mono", 2_500_000)])
def test_its_record_gives_the_command_and_the_image_count(name, images):
    record = Saved.open(name, "cpu").run.record
    own, notes = Recipe(**record["recipe"]).images, record["notes"]
    assert notes["command"].startswith(f"occfast train mnist --{name.removeprefix('os-mnist-')} --images {own} ")
    assert own == images


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="'os-mnist-stereo', 'os-mnist-mono', got 'imagenet'"):
        BLT.pretrained("imagenet")
