"""The trained networks that come with occfast.

Each is a folder as `occfast train` left it, less the checkpoint and metrics: its `run.json` records the command.
"""

from pathlib import Path

from occfast.arguments import one_of

NAMES = ("os-mnist-stereo", "os-mnist-mono")


def model_file(name: str) -> Path:
    one_of("name", name, NAMES)
    return Path(__file__).parent / "weights" / name / "model.safetensors"
