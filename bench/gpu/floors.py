"""Print what the H100 binaries of the paper's BLT contain, and the least time that they could take. Needs no GPU."""

import collections

import triton

from tests.kernels.gpu.binaries import compiler
from tests.kernels.gpu.cells import paper_step

# The peaks in the data sheet of the H100 SXM.
BYTES_A_SECOND = 3.35e12
FLOPS = {"bf16": 989e12, "tf32": 494e12}


def floor(binary, precision):
    """Seconds, if every tensor crossed the memory bus once while the tensor cores ran at their peak."""
    return max(binary.tensor_bytes / BYTES_A_SECOND, binary.flops / FLOPS[precision])


def print_step(compile_for, precision):
    print(f"\n## {precision}\n")
    print("| Cell | Kernel | Programs | Warps | Registers | Spilled B | Shared KB | MB | GFLOP | Estimated floor, µs |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    totals = collections.Counter()
    for name, (cell, repeats) in paper_step(500).items():
        for b in compile_for("sm_90", precision, cell):
            seconds = floor(b, precision)
            totals["inference" if b.launcher == "infer" else "training"] += repeats * seconds
            print(
                f"| {name} | {b.kernel} | {b.programs} | {b.warps} | {b.registers} | {b.spilled} "
                f"| {b.shared / 1024:.0f} | {b.tensor_bytes / 1e6:.1f} | {b.flops / 1e9:.1f} | {1e6 * seconds:.1f} |"
            )
    print()
    for work, seconds in totals.items():
        print(f"Estimated floor of {work}, four steps: {1e3 * seconds:.2f} ms")


def main():
    print(f"# The paper's BLT at batch 500, compiled for sm_90 by Triton {triton.__version__}\n")
    print("Nothing here was timed. A floor counts neither launches nor what the cache saves.")
    with compiler() as compile_for:
        for precision in FLOPS:
            print_step(compile_for, precision)


if __name__ == "__main__":
    main()
