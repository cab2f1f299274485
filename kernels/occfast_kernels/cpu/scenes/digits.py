"""OS-MNIST scenes: a target digit behind occluding digits, seen by two eyes.

Object 0 is the target, and the last object is in front. Object k is centred, moved by up to max(5 - k, 3) pixels
on each axis, and lies `k * disparity` pixels further left in the right eye. One part makes a range of scenes.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from occfast_kernels.cpu.compiling import kernel, piece, routine
from occfast_kernels.cpu.scenes.rows import ROW, clear_row, copy_pixels, count_pixels, non_zero_pixels
from occfast_kernels.cpu.threads import count_parts, run_parts, share

CANVAS, DIGIT, EYES = ROW, 28, 2
_MARGIN = (CANVAS - DIGIT) // 2
_TARGET_REACH, _LEAST_REACH = 5, 3
_OFFSET_DRAWS, _OCCLUDER_DRAWS = 16, 16384
_SCENES_A_PART = 16  # Fewer are not worth waking a thread.
_INDEX, _LEFT, _TOP = range(3)


class Rules(NamedTuple):
    """What a scene is drawn from. `pixels` comes from `pad_digits`; `labels` has more classes than `occluders`."""

    pixels: NDArray[np.uint8]
    labels: NDArray[np.int64]
    occluders: int
    disparity: int
    least_occlusion: float
    most_occlusion: float


class Drawn(NamedTuple):
    """N scenes."""

    images: NDArray[np.uint8]  # (N, eyes, 32, 32)
    objects: NDArray[np.int64]  # (N, objects, 3): the digit's index, and its left and top edges in the left eye
    outlines: NDArray[np.uint32]  # (N, objects, 2, 32): each row's pixels in each eye, hidden or not
    occlusion: NDArray[np.float32]  # (N,): NaN from the first scene of a part that cannot reach the range


def pad_digits(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Flatten (N, 28, 28) digits between margins, into which the load of a shifted row may reach."""
    return np.pad(images.reshape(-1), 2 * ROW)


def draw_scenes(rules: Rules, key: int, indices: NDArray[np.int64], eyes: int) -> Drawn:
    """Make the scenes with these indices, painting the first `eyes` eyes. Each depends on `key` and its index alone."""
    count, objects = len(indices), 1 + rules.occluders
    drawn = Drawn(
        np.empty((count, eyes, CANVAS, CANVAS), np.uint8),
        np.empty((count, objects, 3), np.int64),
        np.empty((count, objects, EYES, CANVAS), np.uint32),
        np.full(count, np.nan, np.float32),
    )
    _draw_scenes(count_parts(count // _SCENES_A_PART), (rules, drawn, np.uint64(key), indices))
    return drawn


@piece
def _mix(value: Any) -> Any:
    """The output function of the SplitMix64 generator."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@piece
def _draw_below(state: Any, bound: int) -> tuple[Any, Any]:
    """The generator's next state, and a uniform integer from 0 to bound - 1."""
    state += np.uint64(0x9E3779B97F4A7C15)
    return state, np.int64(_mix(state) % np.uint64(bound))


@piece
def _draw_occluders(state: Any, labels: Any, objects: Any) -> Any:
    for k in range(1, len(objects)):
        repeated = True
        while repeated:
            state, index = _draw_below(state, len(labels))
            objects[k, _INDEX] = index
            repeated = False
            for behind in range(k):
                repeated |= labels[objects[behind, _INDEX]] == labels[index]
    return state


@piece
def _draw_offsets(state: Any, objects: Any) -> Any:
    for k in range(len(objects)):
        reach = max(_TARGET_REACH - k, _LEAST_REACH)
        for edge in range(_LEFT, _TOP + 1):
            state, offset = _draw_below(state, 2 * reach + 1)
            objects[k, edge] = _MARGIN - reach + offset
    return state


@piece
def _locate(rules: Any, objects: Any, k: int, eye: int) -> tuple[int, int, int, int]:
    """Where canvas row 0 would start in the digit's memory, the columns that it covers, and its range of rows."""
    left, top = objects[k, _LEFT] - eye * k * rules.disparity, objects[k, _TOP]
    origin = np.intp(rules.pixels.ctypes.data) + 2 * ROW + (objects[k, _INDEX] * DIGIT - top) * DIGIT - left
    first_column, last_column = max(left, 0), min(left + DIGIT, CANVAS)
    if first_column >= last_column:
        return origin, 0, 0, 0
    return origin, (1 << last_column) - (1 << first_column), max(top, 0), min(top + DIGIT, CANVAS)


@piece
def _trace_outlines(rules: Any, objects: Any, outlines: Any) -> None:
    for k in range(len(objects)):
        for eye in range(EYES):
            origin, columns, first, last = _locate(rules, objects, k, eye)
            for row in range(CANVAS):
                outlines[k, eye, row] = non_zero_pixels(origin + row * DIGIT) & columns if first <= row < last else 0


@piece
def _measure_occlusion(outlines: Any) -> float:
    """The hidden share of the target. It has the same pixels in both eyes, so this is also the eyes' mean."""
    hidden = whole = 0
    for eye in range(EYES):
        for row in range(CANVAS):
            cover = 0
            for k in range(1, len(outlines)):
                cover |= outlines[k, eye, row]
            whole += count_pixels(outlines[0, eye, row])
            hidden += count_pixels(outlines[0, eye, row] & cover)
    return hidden / max(whole, 1)


@piece
def _arrange(state: Any, rules: Any, objects: Any, outlines: Any) -> float:
    """Draw occluders and offsets until the occlusion is in range, and return it, or NaN on giving up."""
    for _ in range(_OCCLUDER_DRAWS):
        state = _draw_occluders(state, rules.labels, objects)
        for _ in range(_OFFSET_DRAWS):
            state = _draw_offsets(state, objects)
            _trace_outlines(rules, objects, outlines)
            occlusion = _measure_occlusion(outlines)
            if rules.least_occlusion <= occlusion <= rules.most_occlusion:
                return occlusion
    return np.nan


@piece
def _paint(rules: Any, objects: Any, outlines: Any, image: Any) -> None:
    for eye in range(len(image)):
        canvas = np.intp(image.ctypes.data) + eye * CANVAS * CANVAS
        for row in range(CANVAS):
            clear_row(canvas + row * CANVAS)
        for k in range(len(objects)):
            origin, _, first, last = _locate(rules, objects, k, eye)
            for row in range(first, last):
                copy_pixels(origin + row * DIGIT, canvas + row * CANVAS, outlines[k, eye, row])


@routine
def _draw_part(part: int, parts: int, job: Any) -> None:
    rules, drawn, key, indices = job
    first, last = share(len(indices), part, parts)
    for scene in range(first, last):
        objects, outlines = drawn.objects[scene], drawn.outlines[scene]
        objects[0, _INDEX] = indices[scene] % len(rules.labels)
        occlusion = _arrange(_mix(key ^ _mix(np.uint64(indices[scene]))), rules, objects, outlines)
        if occlusion != occlusion:
            return
        drawn.occlusion[scene] = occlusion
        _paint(rules, objects, outlines, drawn.images[scene])


@kernel
def _draw_scenes(parts: int, job: Any) -> None:
    run_parts(_draw_part, parts, job)
