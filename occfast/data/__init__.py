"""Data sets of occluded objects, and the user's own images."""

from occfast.data.digits import SHIPPED_DIGITS, Digits, read_digits
from occfast.data.folders import Images, read_images
from occfast.data.inspecting import Summary, save_preview, summarise
from occfast.data.os_mnist import OSMNIST, Masks
from occfast.data.scenes import Batch, Details, Scenes, to_float
from occfast.data.ycb.dataset import OSYCB
from occfast.data.ycb.generating import generate_os_ycb

__all__ = [
    "OSMNIST",
    "OSYCB",
    "SHIPPED_DIGITS",
    "Batch",
    "Details",
    "Digits",
    "Images",
    "Masks",
    "Scenes",
    "Summary",
    "generate_os_ycb",
    "read_digits",
    "read_images",
    "save_preview",
    "summarise",
    "to_float",
]
