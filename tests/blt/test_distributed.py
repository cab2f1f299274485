"""DDP over two processes on loopback."""

import copy
import os

import pytest
import torch
import torch.distributed as distributed
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tests.blt.parity import assert_same, clear_input, network, reference_of, results, upstream_for


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def rank_main(rank, store, backend):
    if backend == "triton":
        import tests.conftest  # noqa: F401  It mends the interpreter.
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    torch.manual_seed(0)
    model = network(backend=backend, steps=2)

    x = [clear_input(model) for _ in range(2)][rank]
    models = copy.deepcopy(model), reference_of(model), reference_of(model, torch.float64)
    wrapped = [DistributedDataParallel(one) for one in models]
    for _ in range(2):
        found = [results(one, x, lambda _, x, ddp=ddp: ddp(x)) for one, ddp in zip(models, wrapped, strict=True)]
        assert_same(*found)

    # Synchronised ranks act as one process with all the images, however unevenly those are shared.
    x = clear_input(model, (4, 2, 6, 5))
    whole = [results(reference_of(model, dtype), x) for dtype in (torch.float32, torch.float64)]
    for name, split in ((backend, 1), (backend, 0), ("reference", 1)):
        synchronised = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
        synchronised.backend, mine = name, slice(split, None) if rank else slice(split)
        ddp = DistributedDataParallel(synchronised)
        output = ddp(x[mine])
        output.backward(2 * upstream_for(whole[0]["output"])[mine])  # DDP averages over the two ranks.
        got = {f"gradient of {key}": value for key, value in gradients(synchronised).items()}
        got |= dict(synchronised.named_buffers())
        assert_same(got, *({key: found[key] for key in got} for found in whole))
    distributed.destroy_process_group()


@pytest.mark.skipif(not distributed.is_available(), reason="no torch.distributed")
def test_ddp_and_synchronised_batch_norm_match_the_reference(backend, device, tmp_path):
    if device.type != "cpu":
        pytest.skip("the ranks run on the CPU")
    torch.multiprocessing.spawn(rank_main, ((tmp_path / "store").as_uri(), backend), nprocs=2)


def test_convert_sync_batchnorm_takes_effect_and_keeps_the_state_dict():
    model = network()
    keys = list(model.state_dict())
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert str(model).count("synchronised") == 2
    assert list(model.state_dict()) == keys
