"""Join the other processes that torchrun has started."""

import atexit
import os
from datetime import timedelta

import torch
import torch.distributed as dist
from accelerate import PartialState

from speakgr.errors import UserError

PATIENCE = timedelta(days=2)  # the others wait while one indexes; torchrun ends them if it dies


def launched() -> int:
    """Return the number of processes that torchrun has started, or 1 without it."""
    return int(os.environ.get("WORLD_SIZE", "1"))


def require_one(command: str) -> None:
    """Refuse to run `command` in several processes."""
    if launched() > 1:
        raise UserError(f"{command} trains in one process. Start it without torchrun.")


def join(device: torch.device) -> torch.device:
    """Under torchrun, join the process group. Return the device that this process should use."""
    if launched() == 1:
        return device
    if device.index is not None:
        raise UserError(
            f"device: every process would use {device}. Give {device.type}, and choose the "
            "cards with CUDA_VISIBLE_DEVICES."
        )
    backend = dist.get_default_backend_for_device(device)
    state = PartialState(cpu=device.type == "cpu", backend=backend, timeout=PATIENCE)
    atexit.register(state.destroy_process_group)  # or gloo's threads may abort a finished process
    return state.device
