"""Training networks on a data set, and scoring, comparing and analysing them."""

from occfast.study.analysis import analyse
from occfast.study.building import build_model, train_variant
from occfast.study.comparison import Comparison
from occfast.study.dynamics import (
    early_exit_curve,
    error_by_occlusion,
    error_by_step,
    lesion_effects,
    recurrent_weights,
    softmax_over_time,
)
from occfast.study.evaluation import Evaluation, evaluate
from occfast.study.grid import Study, compare
from occfast.study.recipe import Recipe
from occfast.study.runs import Metrics, Run
from occfast.study.saved import Saved
from occfast.study.significance import McNemar, benjamini_hochberg, mcnemar
from occfast.study.tables import Table
from occfast.study.trainer import Trainer
from occfast.study.training import Training, train

__all__ = [
    "Comparison",
    "Evaluation",
    "McNemar",
    "Metrics",
    "Recipe",
    "Run",
    "Saved",
    "Study",
    "Table",
    "Trainer",
    "Training",
    "analyse",
    "benjamini_hochberg",
    "build_model",
    "compare",
    "early_exit_curve",
    "error_by_occlusion",
    "error_by_step",
    "evaluate",
    "lesion_effects",
    "mcnemar",
    "recurrent_weights",
    "softmax_over_time",
    "train",
    "train_variant",
]
