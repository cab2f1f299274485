import dataclasses

import pytest

from occfast import BLT
from occfast.data import Sample, Source
from occfast.study import Recipe, Saved, evaluate

# The error on all of MNIST's test digits. That of 2,000 scenes lies within three standard errors of it.
ERRORS = {"os-mnist-stereo": 0.067}


@pytest.mark.parametrize(("name", "expected"), ERRORS.items())
def test_a_shipped_model_is_the_papers_network_and_has_its_documented_error(name, expected):
    model, saved = BLT.pretrained(name), Saved.open(name, "cpu")
    assert not model.training
    assert model.config == BLT(in_channels=1 + saved.stereo).config
    error = evaluate(model, Sample(saved.scenes(Source()), 2000), progress=False).error[-1]
    assert error == pytest.approx(expected, abs=3 * (expected * (1 - expected) / 2000) ** 0.5)


@pytest.mark.parametrize("name", ERRORS)
def test_its_record_gives_the_command_and_the_image_count(name):
    record = Saved.open(name, "cpu").run.record
    recipe = Recipe(**record["recipe"])
    assert record["notes"]["command"].startswith("occfast train mnist ")
    assert f"--images {recipe.images} " in record["notes"]["command"]
    assert recipe == dataclasses.replace(Recipe(recipe.images), batch_size=recipe.batch_size)


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="'os-mnist-stereo', 'os-mnist-mono', got 'imagenet'"):
        BLT.pretrained("imagenet")
