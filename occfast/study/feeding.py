"""Brings a data set's scenes to a model."""

from torch import Tensor

from occfast.blt.model import BLT
from occfast.data.scenes import Indices, Scenes, to_float


def check_fit(model: BLT, scenes: Scenes) -> None:
    """Refuse images that the model cannot take and labels that it has no output for, before any work is done."""
    config, (channels, *size) = model.config, scenes.image_shape
    if channels != config.in_channels or (config.readout == "flatten" and tuple(size) != config.image_size):
        taken = (config.in_channels, *config.image_size)
        raise ValueError(f"the scenes have shape {scenes.image_shape}, but the model takes {taken}")
    if len(scenes.classes) > model.config.num_classes:
        raise ValueError(
            f"the scenes have {len(scenes.classes)} classes, but the model has num_classes={model.config.num_classes}"
        )


def fetch(model: BLT, scenes: Scenes, indices: Indices) -> tuple[Tensor, Tensor]:
    """Images and labels as the model takes them. Pixels travel to its device as bytes."""
    weight = next(model.parameters())
    images, labels = scenes.batch(indices)
    return to_float(images.to(weight.device)).to(weight.dtype), labels.to(weight.device)
