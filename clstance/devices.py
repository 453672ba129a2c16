"""Finds the device that a user named."""

import torch

from clstance.errors import InputError


def find_device(name: str | torch.device) -> torch.device:
    """`auto` is the current GPU if there is one, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        choices = ", ".join(["auto", "cpu", *gpus])
        raise InputError(f"the device {str(name)!r} is not available; use {choices}") from error


def limit_threads() -> int:
    """Holds torch's threads to a container's CPU quota, where it would count the host's cores."""
    if torch.get_num_threads() > 1:
        import loky  # joblib's own count is 1 on a read-only file system

        torch.set_num_threads(min(torch.get_num_threads(), loky.cpu_count()))
    return torch.get_num_threads()
