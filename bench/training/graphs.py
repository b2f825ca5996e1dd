"""A step captured once, to be repeated without its Python: on a GPU, or by a stand-in on a CPU."""

import gc
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

Replay = Callable[[], None]


class Recorder(Protocol):
    """Captures the steps of one lane, which never run at the same time."""

    def capture(self, step: Callable[[], None], generators: Sequence[torch.Generator]) -> Replay:
        """The step takes effect only when it is replayed. It may draw from `generators`."""

    def forbid_waiting(self) -> AbstractContextManager[object]:
        """Within this, code that waits for the device raises an error."""


class CudaRecorder:
    """CUDA graphs. They share their working memory, so a step's outputs last until the next."""

    def __init__(self) -> None:
        # Only this returns the memory of freed graphs. A capture that runs short cannot reclaim it.
        torch.cuda.empty_cache()
        self._pool = torch.cuda.graph_pool_handle()

    def capture(self, step: Callable[[], None], generators: Sequence[torch.Generator]) -> Replay:
        graph = torch.cuda.CUDAGraph()
        if torch.__version__ < "2.14":  # Later ones find them unasked, and deprecate this call.
            for generator in generators:
                graph.register_generator_state(generator)
        gc.disable()  # Freeing another graph would end the capture.
        try:
            # Unlike `torch.cuda.graph`, this neither waits for the GPU nor empties its cache.
            # `thread_local` lets other threads go on reading bags.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                step()
            finally:
                graph.capture_end()
        finally:
            gc.enable()
        return graph.replay

    @contextmanager
    def forbid_waiting(self) -> Iterator[None]:
        with warnings.catch_warnings(action="ignore"):  # Torch says that it is a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


class CpuRecorder:
    """Freezes a step as a CUDA graph does, for checking a pooler without a GPU. It is not fast."""

    def capture(self, step: Callable[[], None], generators: Sequence[torch.Generator]) -> Replay:
        with _Operations() as operations:
            step()
        # Recording has run the step, so that run stands for the first replay.
        runs = iter([lambda: None])
        return lambda: next(runs, operations.repeat)()

    def forbid_waiting(self) -> AbstractContextManager[object]:
        return nullcontext()


class _Operations(TorchDispatchMode):
    """Each of torch's operations, with the very tensors that it read and wrote."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[tuple[Any, Any, Any, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("the step reads a tensor's value into Python")
        result = func(*args, **kwargs or {})
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            # New views, since a later operation may change a tensor's shape in place.
            self.calls.append((func, *tree_map_only(Tensor, _view, (args, kwargs or {}, result))))
        return result

    @torch.no_grad()
    def repeat(self) -> None:
        for func, args, kwargs, recorded in self.calls:
            results = tree_leaves(func(*args, **kwargs))
            for old, new in zip(tree_leaves(recorded), results, strict=True):
                if isinstance(old, Tensor) and old is not new:
                    old.copy_(new)


def _view(tensor: Tensor) -> Tensor:
    return torch.ops.aten.alias(tensor) if tensor.layout == torch.strided else tensor
