import os
import subprocess
import sys
from pathlib import Path

import pytest

from occfast_kernels.cpu.host import LANES


@pytest.mark.parametrize("lanes", sorted({4, 8, 16} - {LANES}))
def test_the_kernels_are_right_at_other_vector_widths(lanes):
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).parent), "--ignore", __file__]
    result = subprocess.run(command, env=os.environ | {"OCCFAST_LANES": str(lanes)}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
