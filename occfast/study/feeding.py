"""Brings a data set's scenes to a model."""

from torch import Tensor

from occfast.blt.model import BLT
from occfast.data.scenes import Indices, Scenes, to_float


def check_fit(model: BLT, scenes: Scenes) -> None:
    """Refuse labels that the model has no output for. The model itself checks the images."""
    if len(scenes.classes) > model.config.num_classes:
        raise ValueError(
            f"the scenes have {len(scenes.classes)} classes, but the model has num_classes={model.config.num_classes}"
        )


def fetch(model: BLT, scenes: Scenes, indices: Indices) -> tuple[Tensor, Tensor]:
    """Images and labels as the model takes them. Pixels travel to its device as bytes."""
    weight = next(model.parameters())
    images, labels = scenes.batch(indices)
    return to_float(images.to(weight.device)).to(weight.dtype), labels.to(weight.device)
