"""Compile what the real launchers would launch, for a card that is not there, and read the binaries."""

import collections
import contextlib
import multiprocessing
import os
import re
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

from tests.kernels.gpu.cells import DTYPES, flatten, precision_setting, pretend

# The most shared memory that a program may have. Triton compiles a kernel that needs more, and fails at its launch.
SHARED_KB = {"sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90": 227, "sm_100": 227, "sm_120": 99, "gfx942": 64}
H100_PROCESSORS = 132


class Instructions(collections.Counter):
    def count(self, pattern):
        return sum(number for name, number in self.items() if re.fullmatch(pattern, name))


@dataclass(frozen=True)
class Binary:
    launcher: str
    kernel: str
    programs: int
    warps: int
    shared: int
    tensor_bytes: int  # of all the tensors that it is given
    flops: int  # of its convolutions, with the zeros that their tiles hold
    registers: int
    spilled: int
    instructions: Instructions
    loops: list[Instructions]  # the innermost ones


def read_cubin(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", file.name]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", text).groups())
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*);", text)
    code = {int(place, 16): name for place, name, _ in lines if name != "NOP"}
    jumps = [(int(re.search(r"0x\w+", rest)[0], 16), int(place, 16)) for place, name, rest in lines if name == "BRA"]
    spans = [(start, end) for start, end in jumps if start < end]
    innermost = [a for a in spans if not any(a != b and a[0] <= b[0] and b[1] <= a[1] for b in spans)]
    loops = [Instructions(name for place, name in code.items() if start <= place <= end) for start, end in innermost]
    return registers, spilled, Instructions(code.values()), loops


def read_amdgcn(text):
    registers, spilled = (int(re.search(rf"\.vgpr_{field}:\s+(\d+)", text)[1]) for field in ("count", "spill_count"))
    return registers, 4 * spilled, Instructions(re.findall(r"^\t([a-z]+_\w+)", text, re.MULTILINE)), []


def count_work(arguments):
    products = arguments["PRODUCTS"] if "PRECISION" in arguments else ()
    each_window = sum(p.blocks * p.corners * p.output_block * p.depth_blocks * p.depth_block for p in products)
    return sum(tensor.nbytes for tensor in set(flatten([*arguments.values()]))), 2 * each_window * arguments.get(
        "count", 0
    )


def compile_here(architecture, precision, cell):
    if architecture.startswith("sm_"):
        target = GPUTarget("cuda", int(architecture[3:]), 32)
    else:
        target = GPUTarget("hip", architecture, 64)
    absent_card = SimpleNamespace(
        get_current_target=lambda: target, get_current_device=lambda: architecture, get_current_stream=lambda _: 0
    )
    triton.runtime.driver.set_active(absent_card)
    run, binaries, launcher = triton.JITFunction.run, [], "pack"

    def compile_only(kernel, *arguments, grid, warmup, **options):
        compiled = run(kernel, *arguments, grid=grid, warmup=True, **options)
        name, code, metadata = kernel.__name__.removesuffix("_kernel"), compiled.asm, compiled.metadata
        contents = read_cubin(code["cubin"]) if "cubin" in code else read_amdgcn(code["amdgcn"])
        work = count_work(dict(zip(kernel.arg_names, arguments, strict=True)))
        binaries.append(Binary(launcher, name, grid[0], metadata.num_warps, metadata.shared, *work, *contents))

    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        pretend(architecture, H100_PROCESSORS),
        precision_setting(precision, "meta"),
    ):
        for launcher, call in cell.launchers(cell.tensors(DTYPES[precision], "meta")).items():  # noqa: B007
            call()
    return binaries


@contextlib.contextmanager
def compiler():
    """Give `compile_here` in a process of its own, since Triton decides at import whether it interprets."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with mock.patch.dict(os.environ, TRITON_INTERPRET="0"):
            process.submit(int).result()
        yield lambda *job: process.submit(compile_here, *job).result()
