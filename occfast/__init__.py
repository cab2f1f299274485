"""Fast networks that recognise occluded objects.

Names load on first use, so that `import occfast` does not wait for PyTorch or scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # For editors and type checkers, which cannot follow `__getattr__`.
    from occfast import data as data
    from occfast import study as study
    from occfast.blt.config import LRN as LRN
    from occfast.blt.experiments import Decision as Decision
    from occfast.blt.experiments import Trace as Trace
    from occfast.blt.loop import State as State
    from occfast.blt.loss import sequence_loss as sequence_loss
    from occfast.blt.model import BLT as BLT
    from occfast.recall.classifier import RobustClassifier as RobustClassifier
    from occfast.recall.memory import RobustRecall as RobustRecall
    from occfast_kernels.cpu.memory import empty_cache as empty_cache

_HOMES = {
    "BLT": "occfast.blt.model",
    "Decision": "occfast.blt.experiments",
    "LRN": "occfast.blt.config",
    "RobustClassifier": "occfast.recall.classifier",
    "RobustRecall": "occfast.recall.memory",
    "State": "occfast.blt.loop",
    "Trace": "occfast.blt.experiments",
    "empty_cache": "occfast_kernels.cpu.memory",
    "sequence_loss": "occfast.blt.loss",
}
_PACKAGES = ("data", "study")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"occfast.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'occfast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
