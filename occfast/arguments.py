"""Checks of single arguments, whose errors name the argument, its value and what would work."""

import math
import numbers
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def whole_number(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """`value` as an int, or an error that names it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be an integer, got {value!r}")
    if not least <= int(value) <= most:
        allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {allowed}, got {value}")
    return int(value)


def finite_number(name: str, value: Any) -> float:
    """`value` as a float, or an error that names it."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, got {value}")
    return float(value)


def one_of(name: str, value: Any, choices: Iterable[str]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def existing_folder(root: str | os.PathLike[str]) -> Path:
    folder = Path(root).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"{root} is not a folder")
    return folder
