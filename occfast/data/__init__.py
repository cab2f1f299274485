"""Data sets of occluded objects, and the user's own images."""

from occfast.data.digits import SHIPPED_DIGITS, Digits, read_digits
from occfast.data.downloads import download
from occfast.data.exporting import export_npz, export_png, generate_os_mnist
from occfast.data.folders import Images, read_images
from occfast.data.image_folder import ImageFolder
from occfast.data.inspecting import Summary, save_preview, summarise
from occfast.data.occluders import Occluded, occlude
from occfast.data.opening import Source, open_scenes
from occfast.data.os_mnist import OSMNIST, Masks
from occfast.data.sample import Sample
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
    "ImageFolder",
    "Images",
    "Masks",
    "Occluded",
    "Sample",
    "Scenes",
    "Source",
    "Summary",
    "download",
    "export_npz",
    "export_png",
    "generate_os_mnist",
    "generate_os_ycb",
    "occlude",
    "open_scenes",
    "read_digits",
    "read_images",
    "save_preview",
    "summarise",
    "to_float",
]
