"""Training and scoring networks on a data set."""

from occfast.study.evaluation import Evaluation, evaluate
from occfast.study.training import Recipe, Trainer, Training, train

__all__ = ["Evaluation", "Recipe", "Trainer", "Training", "evaluate", "train"]
