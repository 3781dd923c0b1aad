"""Choose the device, describe it, and watch how much of its memory training takes."""

import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

from speakgr.config import Config
from speakgr.errors import UserError, cause_of
from speakgr.measure import launching
from speakgr.utils import processes
from speakgr.utils.files import JsonObject


def choose_device(name: str) -> torch.device:
    """Return the device `name`, having checked that it works. Each process gets its own.

    `auto` is a CUDA device if there is one, and the CPU otherwise.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.zeros(1, device=launching.join(torch.device(name))).device
    except (RuntimeError, AssertionError, ImportError) as error:  # each backend has its own
        cause = cause_of(error)
        raise UserError(f"device: cannot use {name!r} ({cause}). Try --device cpu.") from error
    if device.type == "cuda":
        # cuDNN plans its attention anew for each shape, and ours change at every step. The
        # other fused kernels stay on.
        torch.backends.cuda.enable_cudnn_sdp(False)
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device has bfloat16 in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    found = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(found.get(name) for name in ("avx512_bf16", "amx_bf16"))


def in_bfloat16(config: Config) -> bool:
    """Return the setting `model.bfloat16`, with `auto` resolved for the run's device."""
    setting = config.model.bfloat16
    return has_bfloat16(choose_device(config.device)) if setting == "auto" else setting


def describe_hardware(device: torch.device) -> JsonObject:
    """Return a description of this machine and device, to store beside a result."""
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": torch.cpu.get_capabilities().get("cpu_name"),
        "threads": torch.get_num_threads(),
        "processes": processes.count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "bfloat16": has_bfloat16(device),
    }


@contextmanager
def watch_memory(device: torch.device) -> Iterator[Callable[[], float]]:
    """Yield a function that gives the peak so far, in MiB.

    On CUDA that is allocated memory. Elsewhere it is the process's resident memory, sampled
    20 times a second, since the system's own peak cannot be reset between methods.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        yield lambda: torch.cuda.max_memory_allocated(device) / 2**20
        return
    process = psutil.Process()
    done = threading.Event()
    peak = process.memory_info().rss

    def sample() -> None:
        nonlocal peak
        while not done.wait(0.05):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield lambda: peak / 2**20
    finally:
        done.set()
