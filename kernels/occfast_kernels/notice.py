"""Tells the user why the program has paused."""

import functools
import logging


@functools.cache
def announce_compiling(device: str) -> None:
    """Once in a process for each kind of device."""
    logging.getLogger("occfast").warning("occfast is compiling kernels for this %s; later runs reuse them.", device)
