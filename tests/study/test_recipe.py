import pytest

from occfast.study import Recipe


def test_the_papers_recipe_shows_15_million_scenes_at_a_constant_rate():
    recipe = Recipe.named("paper")
    assert recipe == Recipe(None, 25, 500, "adam", 0.003, "constant", "paper", 0, "paper", fresh=False)
    assert recipe.updates(600_000) * recipe.batch_size == 15_000_000
    assert {recipe.rate(update, 30_000) for update in (0, 29_999)} == {0.003}


def test_training_ends_at_the_nearer_limit_and_a_given_length_replaces_both():
    assert Recipe.named().updates(640) == 1000
    assert Recipe.named().updates(600_000) == 23_438
    assert Recipe.named(images=128_000, epochs=None).updates(640) == 2000
    assert Recipe.named("paper", images=10**9).updates(600_000) == 2_000_000
    assert Recipe(epochs=3).updates(10) == 3


def test_the_linear_schedule_climbs_and_falls():
    rates = [Recipe(1).rate(update, 1000) for update in range(1000)]
    assert rates[:30] == pytest.approx([0.01 * (update + 1) / 30 for update in range(30)])
    assert rates[30:] == pytest.approx([0.01 * left / 970 for left in range(970, 0, -1)])
    assert Recipe(1).rate(0, 1) == 0.01


@pytest.mark.parametrize(
    ("name", "value"),
    [("images", 0), ("epochs", -1), ("batch_size", 1.5), ("learning_rate", 0), ("seed", -1), ("optimiser", "sgd")],
)
def test_a_bad_recipe_is_refused(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        Recipe(**{"images": 10, name: value})


def test_a_recipe_needs_a_length():
    with pytest.raises(ValueError, match="images or epochs"):
        Recipe()
