import numpy as np
import torch

from occfast.recall.reference import Result
from occfast_kernels.cpu.recall.batch import describe
from tests.precision import assert_as_precise


def call(recall, x, *arguments):
    """Run a kernel on float32 rows that are in standard units already, into poisoned outputs."""
    x, mean = np.ascontiguousarray(x, np.float32), np.zeros(x.shape[1])
    result = Result(np.full_like(x, np.nan), np.full_like(x, np.nan), np.full(len(x), np.nan, np.float32))
    recall(describe(x, mean, 1.0, *result), *arguments)
    return result


def assert_results_as_precise(got, plain, exact):
    for name, *arrays in zip(Result._fields, got, plain, exact, strict=True):
        assert arrays[1].dtype == np.float32
        assert_as_precise(*map(torch.tensor, arrays), name)
