"""One update after another: alone or with other processes, eagerly or as a CUDA graph."""

import contextlib
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from occfast.blt.loss import sequence_loss
from occfast.blt.model import BLT
from occfast.data.scenes import Batch, Scenes, to_float
from occfast.study.devices import rank_and_count
from occfast.study.feeding import check_fit
from occfast.study.optimiser import Optimiser
from occfast.study.recipe import Recipe

_REHEARSALS = 11  # What PyTorch asks for before DDP is captured in a graph.


class Trainer:
    """A run of training, one update at a time, with the model in the mode that it is in.

    Its whole state is `state` and the number of updates `done`: an update's scenes and learning rate follow from that
    number and the recipe alone. In a process group, each process takes its part of every batch, and BN's statistics
    are those of the whole batch.
    """

    def __init__(self, model: BLT, scenes: Scenes, recipe: Recipe) -> None:
        check_fit(model, scenes)
        self.model, self.scenes, self.recipe = model, scenes, recipe
        self.batch_size = min(recipe.batch_size, len(scenes))
        self.done, self.updates = 0, recipe.updates(len(scenes))
        self.optimiser = Optimiser(model, recipe.optimiser)
        weight = next(model.parameters())
        self.device, self._dtype = weight.device, weight.dtype
        self._rank, self._processes = rank_and_count()
        if self.batch_size < self._processes:
            raise ValueError(f"batch_size must give each of {self._processes} processes a scene, got {self.batch_size}")
        if self._processes > 1 and model.config.steps == 1 and model.config.connections != "B":
            raise ValueError("steps=1 never uses the recurrent weights, which DDP cannot allow: use the variant B")
        self.bfloat16 = weight.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        self._epoch, self._order = -1, np.empty(0, np.int64)
        self._network: nn.Module = model
        self._graph: torch.cuda.CUDAGraph | None = None
        if weight.is_cuda:
            self._capture()
        elif self._processes > 1:
            self._rehearse(self._next_batch(), 2)

    @property
    def state(self) -> dict[str, Tensor]:
        """The model's and the optimiser's own tensors, by name."""
        parts = {"model": self.model.state_dict(), "optimiser": self.optimiser.state}
        return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def restore(self, state: Mapping[str, Tensor], done: int) -> None:
        """Go on from an earlier `state` and `done`."""
        own = self.state
        if {name: value.shape for name, value in state.items()} != {name: value.shape for name, value in own.items()}:
            raise ValueError("the state is that of another model or optimiser")
        for name, tensor in own.items():
            tensor.copy_(state[name])
        self.done = done

    def update(self) -> Tensor:
        """Learn from the next batch, without waiting for a GPU.

        Returns the loss and the last step's error, as one tensor. In a process group, they are this process's terms of
        the sums that give the whole batch's.
        """
        batch = self._next_batch()
        self.optimiser.rate.fill_(self.recipe.rate(self.done, self.updates))
        if self._graph is None:
            scores = self._learn(Batch(*(tensor.to(self.device) for tensor in batch)))
        else:
            with torch.cuda.device(self.device):
                for place, tensor in zip(self._inputs, batch, strict=True):
                    place.copy_(tensor.pin_memory(), non_blocking=True)
                self._graph.replay()
                scores = self._scores.clone()
        self.done += 1
        return scores

    def _learn(self, batch: Batch) -> Tensor:
        # A graph must hold the casts of the weights, so autocast may not keep them from an earlier call.
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if self.bfloat16 else contextlib.nullcontext():
            logits = self._network(to_float(batch.images).to(self._dtype))
        loss = sequence_loss(logits, batch.labels, self.recipe.loss) * (len(batch.labels) / self.batch_size)
        self.model.zero_grad()
        (loss * self._processes).backward()  # DDP takes the mean over the processes.
        self.optimiser.step()
        wrong = (logits[:, -1].argmax(-1) != batch.labels).sum()
        return torch.stack([loss.detach().float(), wrong / self.batch_size])

    def _rehearse(self, batch: Batch, times: int) -> None:
        """Wrap the model in DDP if need be, make some updates, and take them back.

        They compile the kernels and settle DDP's buckets, whose layout decides how its sums round: otherwise the first
        update after a resumption would differ from that of an unbroken run.
        """
        if self._processes > 1:
            self._network = DistributedDataParallel(
                nn.SyncBatchNorm.convert_sync_batchnorm(self.model), broadcast_buffers=False
            )
        before = {name: tensor.clone() for name, tensor in self.state.items()}
        for _ in range(times):
            self._learn(batch)
        self.restore(before, self.done)

    def _capture(self) -> None:
        """Record a whole update, from the bytes of the scenes to the new weights."""
        with torch.cuda.device(self.device):
            self._inputs = Batch(*(tensor.to(self.device) for tensor in self._next_batch()))
            stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self._rehearse(self._inputs, _REHEARSALS)
            torch.cuda.current_stream().wait_stream(stream)
            self.model.zero_grad()
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._scores = self._learn(self._inputs)

    def _next_batch(self) -> Batch:
        return self.scenes.batch(self._next_indices()[self._rank :: self._processes])

    def _next_indices(self) -> NDArray[np.int64]:
        """Each epoch shuffles the set anew, and leaves out the scenes that do not fill a batch."""
        epoch, batch = divmod(self.done, len(self.scenes) // self.batch_size)
        if epoch != self._epoch:
            random = np.random.default_rng([self.recipe.seed, epoch])
            self._epoch, self._order = epoch, random.permutation(len(self.scenes))
        self.scenes.set_epoch(epoch if self.recipe.fresh else 0)
        return self._order[batch * self.batch_size : (batch + 1) * self.batch_size]
