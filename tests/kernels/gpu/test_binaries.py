"""What can be proven of the compiled kernels without a GPU. With OCCFAST_COMPILE_ALL=1, for every configuration."""

import functools
import itertools
import os
from dataclasses import replace

import pytest

from tests.kernels.gpu.binaries import SHARED_KB, compiler
from tests.kernels.gpu.cells import DTYPES, FORMS, Cell, paper_step

# Batches that get a card's smaller tiles, its own, and 64-bit window numbers.
BATCHES = {"few": 2, "many": 2**15, "vast": 2**31}
PAPER = {name: cell for name, (cell, _) in paper_step(500).items()}
CONVOLUTIONS = {"infer", "accumulate", "source_gradient", "weight_gradient"}

# The accesses of under 16 bytes that a thread needs for BN's parameters and for its partial statistics.
NARROW = {"LDG": 17, "LDGSTS": 0, "STG": 3}

# Each card, precision, form and batch at least once, and the largest tiles where shared memory is scarcest.
CONFIGURATIONS = [
    ("sm_80", "float32", "narrow_odd", "few"),
    ("sm_86", "tf32", "two_corners", "many"),
    ("sm_89", "fp16", "paper", "vast"),
    ("sm_90", "fp16", "one_corner", "few"),
    ("sm_90", "tf32", "kept_ties", "many"),
    ("sm_100", "bf16", "paper", "many"),
    ("sm_120", "bf16", "no_lrn", "many"),
    ("gfx942", "tf32", "two_corners", "many"),
]
PAPER_CELLS = ["bottom", "top"]
if os.environ.get("OCCFAST_COMPILE_ALL"):
    CONFIGURATIONS = [
        *itertools.product(SHARED_KB, DTYPES, FORMS, ["few", "many"]),
        *itertools.product(SHARED_KB, DTYPES, ["paper"], ["vast"]),
    ]
    PAPER_CELLS = list(PAPER)


@pytest.fixture(scope="module")
def compile_for():
    with compiler() as compile_cell:
        yield functools.cache(compile_cell)


@pytest.mark.parametrize(("architecture", "precision", "form", "batch"), CONFIGURATIONS)
def test_every_kernel_compiles_and_fits_the_card(compile_for, architecture, precision, form, batch):
    cell = replace(FORMS[form], size=(BATCHES[batch], *FORMS[form].size[1:]))
    binaries = compile_for(architecture, precision, cell)
    assert len({binary.kernel for binary in binaries}) >= 9
    assert {b.kernel: b.shared for b in binaries if b.shared > 1024 * SHARED_KB[architecture]} == {}
    if precision != "float32":
        for binary in binaries:
            assert binary.kernel not in CONVOLUTIONS or binary.instructions.count(r"(HG?|UTCH)MMA.*|v_mfma.*"), binary


def test_a_first_compilation_is_announced_once(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for notices in (1, 0):
        with compiler() as compile_cell:
            compile_cell("sm_80", "bf16", Cell(1, (1, 0, 0), (1, 1, 1), 1, None, pixel_gradient=False))
        assert capfd.readouterr().err.count("occfast is compiling kernels for this GPU") == notices


@pytest.mark.parametrize("cell", PAPER_CELLS)
@pytest.mark.parametrize("precision", ["bf16", "tf32"])
class TestThePapersCellsOnAnH100:
    @pytest.fixture
    def binaries(self, compile_for, precision, cell):
        return {binary.kernel: binary for binary in compile_for("sm_90", precision, PAPER[cell])}

    def test_nothing_spills_and_two_programs_share_a_processor(self, binaries):
        for name, binary in binaries.items():
            assert binary.spilled == 0, name
            assert 2 * (binary.shared + 1024) <= 228 * 1024, name
            assert 2 * 32 * binary.warps * binary.registers <= 2**16, name

    def test_convolutions_run_on_tensor_cores_unserialised(self, binaries, precision):
        for name in CONVOLUTIONS & binaries.keys():
            binary = binaries[name]
            product = r"HMMA.*" if (name, precision) == ("weight_gradient", "tf32") else r"HGMMA.*"
            assert binary.instructions.count(product), name
            for part in (binary.instructions, *binary.loops):
                # Serialised products each have a wait of their own.
                assert 2 * part.count(r"WARPGROUP\.DEPBAR.*") <= part.count(product), name

    def test_maps_move_sixteen_bytes_at_a_time(self, binaries, cell):
        for name in binaries.keys() - {"pack", "merge", "fold"}:
            code = binaries[name].instructions
            narrow = {kind: code.count(rf"{kind}\..*") - code.count(rf"{kind}\..*128.*") for kind in NARROW}
            allowed = dict(NARROW)
            if cell.startswith("bottom") and name in CONVOLUTIONS - {"source_gradient"}:
                # A stereo pixel has two channels. They come as a pair: 16 of patch and 16 of weights for a thread.
                assert code.count(r"(LDG|LDGSTS|STG)\..*[US]16.*") == 0, name
                allowed = {"LDG": NARROW["LDG"] + 32, "LDGSTS": 32, "STG": 32}
            assert all(narrow[kind] <= allowed[kind] for kind in NARROW), (name, narrow)
