"""How to train."""

import math
from dataclasses import dataclass
from typing import Any, Self

from occfast.arguments import one_of, whole_number

_RISE = 0.03  # The share of the updates over which the "linear" schedule climbs to its peak.
_LEARNING_RATES = {"muon": 0.01, "adam": 0.003}
_NAMED: dict[str, dict[str, Any]] = {
    "fast": {"images": 1_500_000, "epochs": 100},
    "paper": {
        "epochs": 25,
        "batch_size": 500,
        "optimiser": "adam",
        "schedule": "constant",
        "loss": "paper",
        "init": "paper",
        "fresh": False,
    },
}


@dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are the fast recipe, and `Recipe.named("paper")` is the paper's.

    Args:
        images: How many scenes to show, rounded up to whole batches.
        epochs: How often to go through the set. With `images` too, training ends at whichever comes first.
        batch_size: The scenes in one update, over all processes. A smaller set is one batch.
        optimiser: "muon" for the convolutions, with Adam for the rest, or "adam" for everything.
        learning_rate: The schedule's peak; by default 0.01 for Muon and 0.003 for Adam.
        schedule: "linear" climbs over the first 3% of the updates and then falls to zero. Or "constant".
        loss: The `kind` of `sequence_loss`.
        seed: Chooses the order of the scenes, and the weights of a model that is built for the run.
        init: The `init` of a model that is built for the run.
        fresh: Whether a set that can make other scenes for every epoch does so.
    """

    images: int | None = None
    epochs: int | None = None
    batch_size: int = 64
    optimiser: str = "muon"
    learning_rate: float | None = None
    schedule: str = "linear"
    loss: str = "softmax"
    seed: int = 0
    init: str = "fan_in"
    fresh: bool = True

    def __post_init__(self) -> None:
        if self.images is None and self.epochs is None:
            raise ValueError("a recipe needs images or epochs, to say how long to train")
        for name, least in (("images", 1), ("epochs", 1), ("batch_size", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None or name in ("batch_size", "seed"):
                object.__setattr__(self, name, whole_number(name, value, least, 2**53))
        one_of("optimiser", self.optimiser, _LEARNING_RATES)
        one_of("schedule", self.schedule, ("linear", "constant"))
        one_of("loss", self.loss, ("softmax", "paper"))
        one_of("init", self.init, ("fan_in", "paper"))
        rate = _LEARNING_RATES[self.optimiser] if self.learning_rate is None else self.learning_rate
        if not 0 < rate < math.inf:
            raise ValueError(f"learning_rate must be a positive number, got {rate!r}")
        object.__setattr__(self, "learning_rate", float(rate))

    @classmethod
    def named(cls, name: str = "fast", **changes: Any) -> Self:
        """The "fast" or the "paper" recipe, with those `changes` that are not None. A length replaces the recipe's."""
        one_of("recipe", name, _NAMED)
        given = {key: value for key, value in changes.items() if value is not None}
        length: dict[str, Any] = {"images": None, "epochs": None} if given.keys() & {"images", "epochs"} else {}
        return cls(**_NAMED[name] | length | given)

    def updates(self, scenes: int) -> int:
        """How many updates it takes on a set of this many scenes."""
        batch = min(self.batch_size, scenes)
        limits = (self.images and -(-self.images // batch), self.epochs and self.epochs * (scenes // batch))
        return min(limit for limit in limits if limit)

    def rate(self, update: int, updates: int) -> float:
        """The learning rate of an update, counted from 0."""
        assert self.learning_rate is not None
        if self.schedule == "constant":
            return self.learning_rate
        return self.learning_rate * min((update + 1) / (_RISE * updates), (1 - update / updates) / (1 - _RISE), 1)
