"""Loads the compiled kernels at first use, and decides for each device whether they run."""

import functools
import importlib.util
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import torch

from clstance_ext import build
from clstance_ext.build import KernelError, logger

Function = TypeVar("Function", bound=Callable[..., object])

_lock = threading.RLock()
_waiting_fakes: dict[str, Callable[..., object]] = {}
_available: dict[torch.device, bool] = {}
_module: ModuleType | None = None


@dataclass(frozen=True)
class Status:
    """What runs on this machine. As a string it is one line."""

    cpu: str | None
    """`AVX-512`, `AVX2` or `portable`; None when the PyTorch definitions run instead."""
    cuda: tuple[str, ...] = ()
    """The GPU architectures that were compiled, such as `sm_90`."""
    library: Path | None = None
    problem: str | None = None
    """Why the CPU or a visible GPU has no kernels, and the cure."""

    def __str__(self) -> str:
        if self.cpu is None:
            return f"PyTorch fallback, because {self.problem}"
        cuda = f" and CUDA ({', '.join(self.cuda)})" if self.cuda else ""
        rest = f"; PyTorch fallback on the GPU, because {self.problem}" if self.problem else ""
        return f"compiled for CPU ({self.cpu}){cuda}{rest}"


def fake(name: str) -> Callable[[Function], Function]:
    """Marks the shape function of operator `clstance::<name>`, which may not be loaded yet."""

    def register(function: Function) -> Function:
        with _lock:
            if _module is None:
                _waiting_fakes[name] = function
            else:
                torch.library.register_fake(f"clstance::{name}", function)
        return function

    return register


def _import_library(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(build.MODULE, library)
    assert spec is not None
    try:
        return importlib.util.module_from_spec(spec)
    except ImportError as error:
        raise KernelError(f"a build cannot be loaded ({error}): delete {library}") from error


@functools.cache
def _load_once() -> ModuleType | KernelError:
    global _module
    try:
        module = _import_library(build.find_or_build())
    except KernelError as error:
        return error
    module.__loader__.exec_module(module)  # type: ignore[union-attr]
    _module = module
    for name, function in _waiting_fakes.items():
        fake(name)(function)
    return module


def load() -> ModuleType:
    """The pybind11 module; loading it registers the operators in `torch.ops.clstance`."""
    with _lock:
        outcome = _load_once()
    if isinstance(outcome, KernelError):
        raise KernelError(str(outcome))
    return outcome


def _problem_on(device: torch.device) -> str | None:
    if device.type not in {"cpu", "cuda"} or (device.type == "cuda" and torch.version.hip):
        return f"there are kernels only for the CPU and NVIDIA GPUs, not for {device}"
    try:
        library = Path(str(load().__file__))
    except KernelError as error:
        return str(error)
    if device.type == "cpu":
        return None
    major, minor = torch.cuda.get_device_capability(device)
    if 10 * major + minor < build.OLDEST_GPU:
        return f"{device} is sm_{major}{minor}, and the kernels need sm_{build.OLDEST_GPU} or later"
    if build.runs_on(library, 10 * major + minor):
        return None
    if build.find_cuda_toolkit() is None:
        return "no CUDA toolkit (nvcc and its headers) was found: install one or set CUDA_HOME"
    return f"the build lacks sm_{major}{minor}: add {major}.{minor} to TORCH_CUDA_ARCH_LIST"


@functools.cache
def _warn_once(problem: str) -> None:
    logger.warning("clstance runs slower PyTorch code in place of its kernels: %s", problem)


def available(device: torch.device) -> bool:
    """Whether the kernels run on `device`. The first call compiles them if need be."""
    if device not in _available:
        problem = _problem_on(device)
        if problem is not None:
            if build.kernels_required():
                raise KernelError(f"CLSTANCE_REQUIRE_KERNELS is set, but {problem}")
            _warn_once(problem)
        _available[device] = problem is None
    return _available[device]


# What torch.compiler.assume_constant_result does, without the second that importing Dynamo takes.
available._dynamo_marked_constant = True  # type: ignore[attr-defined]


def status() -> Status:
    """What runs on this machine. Compiles the kernels if need be."""
    try:
        module = load()
    except KernelError as error:
        return Status(cpu=None, problem=str(error))
    library = Path(str(module.__file__))
    gpus = (torch.device("cuda", index) for index in range(torch.cuda.device_count()))
    return Status(
        cpu=module.instruction_set(),
        cuda=tuple(f"sm_{number}" for number in build.architectures_of(library)),
        library=library,
        problem=next(filter(None, map(_problem_on, gpus)), None),
    )
