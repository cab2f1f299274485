"""A model's file: its configuration as JSON, and its `state_dict`."""

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from occfast.blt.config import LRN
from occfast.storage import FileFormat

if TYPE_CHECKING:
    from occfast.blt.model import BLT

FORMAT = FileFormat("occfast.BLT", version=1)
Model = TypeVar("Model", bound="BLT")


def save(model: "BLT", path: str | os.PathLike[str]) -> None:
    settings = {
        "config": dataclasses.asdict(model.config),
        "statistics": [_settings_of(layer.statistics) for layer in model.layers],
    }
    tensors = model.state_dict()
    try:
        _build(type(model), settings, tensors, "auto")
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            "the model or its class no longer matches its configuration, so it would not load again; "
            f"save its state_dict() instead ({error})"
        ) from error
    FORMAT.write(path, settings, tensors)


def load(make: Callable[..., Model], path: str | os.PathLike[str], backend: str) -> Model:
    stored = FORMAT.read(path)
    try:
        return _build(make, stored.settings, stored.tensors, backend).eval()
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: its settings and weights do not make a model ({error})") from error


def _settings_of(statistics: Any) -> dict[str, float | None]:
    return {
        "eps": float(statistics.eps),
        "momentum": None if statistics.momentum is None else float(statistics.momentum),
    }


def _build(make: Callable[..., Model], settings: dict[str, Any], tensors: dict[str, Any], backend: str) -> Model:
    config = settings["config"]
    model = make(**{**config, "lrn": config["lrn"] and LRN(**config["lrn"])}, backend=backend, device="meta")
    model.load_state_dict(tensors, assign=True)
    for layer, statistics in zip(model.layers, settings["statistics"], strict=True):
        layer.statistics.eps, layer.statistics.momentum = statistics["eps"], statistics["momentum"]
    return model
