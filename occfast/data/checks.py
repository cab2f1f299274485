"""Checks of the arguments that several data sets share."""

import numbers
import os
from pathlib import Path


def whole_number(name: str, value: int, least: int, most: int | None = None) -> int:
    """Return `value` as an `int`, or raise an error that names the argument."""
    if not isinstance(value, numbers.Integral) or value < least or (most is not None and value > most):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {allowed}, got {value!r}")
    return int(value)


def existing_folder(root: str | os.PathLike[str]) -> Path:
    folder = Path(root).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{root} is not a folder")
    return folder
