"""Hold each launcher to float64, on inputs of its own, so that one's rounding is not another's error."""

import torch
import torch.nn.functional as F

from occfast.blt import reference
from occfast_kernels.cell import BatchNorm, Terms
from tests.kernels.gpu.cells import DEVICE, DTYPES, flatten, precision_setting
from tests.precision import assert_as_precise


def avoid_close_calls(cell, given):
    """Move z away from ReLU's corner, and send no gradient through a window whose winner rounding could change."""
    mean, variance, gamma, beta = (values.view(-1, 1, 1) for values in given.norm[:4])
    gamma.copy_(gamma.sign() * gamma.abs().clamp(min=0.3))
    scale = gamma * (variance + given.norm.eps).rsqrt()
    given.z.copy_(torch.where(((given.z - mean) * scale + beta).abs() < 0.05, mean + (0.3 - beta) / scale, given.z))
    state = reference.activate(given.z.float(), given.norm, cell.lrn)
    largest = reference.pool(state)
    spread = F.interpolate(largest, scale_factor=2)[:, :, : state.shape[2], : state.shape[3]]
    rivals = F.avg_pool2d((state > 0.9 * spread - 0.03).float(), 2, ceil_mode=True, divisor_override=1)
    given.grad_pooled *= rivals == 1


def expected(cell, given, dtype):
    """What each launcher should return, by PyTorch in `dtype`."""

    def leaf(tensor):
        return None if tensor is None else tensor.detach().to(dtype).contiguous().requires_grad_()

    def outputs(z, norm):
        state = reference.activate(z, norm, cell.lrn)
        return [state] * cell.keep_state + [reference.pool(state)]

    sources, weights = (Terms(*map(leaf, terms)) for terms in (given.sources, given.weights))
    norm = BatchNorm(*map(leaf, given.norm[:4]), given.norm.eps)
    convolved, z = reference.accumulate(sources, weights), leaf(given.z)
    upstream = [leaf(grad) for grad in flatten((given.grad_state, given.grad_pooled))]
    grad_z, grad_beta, grad_gamma = torch.autograd.grad(outputs(z, norm), (z, norm.beta, norm.gamma), upstream)
    mean, variance, gamma, total, weighted = (v.view(-1, 1, 1) for v in (*norm[:3], *leaf(given.sums)))
    inverse = (variance + norm.eps).rsqrt()
    centred = leaf(given.grad_y) - (total + (z - mean) * inverse * weighted) / z[:, 0].numel()
    wanted = flatten((sources[not cell.pixel_gradient :], weights))
    return {
        "infer": outputs(convolved, norm),
        "accumulate": [convolved, torch.stack(torch.var_mean(convolved, (0, 2, 3), correction=0)[::-1])],
        "activate": outputs(z, norm),
        "activate_backward": [grad_z / (gamma * inverse), torch.stack([grad_beta, grad_gamma])],
        "accumulate_backward": torch.autograd.grad(convolved, wanted, gamma * inverse * centred),
    }


def results(cell, given, precision):
    with precision_setting(precision):
        return {name: flatten(launcher()) for name, launcher in cell.launchers(given).items()}


def assert_parity(cell, precision):
    given = cell.tensors(DTYPES[precision], DEVICE)
    with precision_setting("float32"):
        avoid_close_calls(cell, given)
        # A CPU has no TF32. Float16 has the same ten bits, and these values are within its range.
        plain = expected(cell, given, torch.float16 if precision == "tf32" else DTYPES[precision])
        exact = expected(cell, given, torch.float64)
    for name, got in results(cell, given, precision).items():
        for index, triple in enumerate(zip(got, plain[name], exact[name], strict=True)):
            assert_as_precise(*triple, f"{name}[{index}]")
