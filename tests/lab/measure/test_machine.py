import gc
import mmap
import time

import pytest
import torch

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.measure.machine import choose_device, in_bfloat16, watch_memory


def test_a_peak_is_remembered_after_its_memory_is_freed():
    gc.collect()
    with watch_memory(torch.device("cpu")) as peak:
        before = peak()
        # New pages, since a tensor may reuse memory that earlier tests have left resident.
        block = mmap.mmap(-1, 200 * 2**20)
        block[:: mmap.PAGESIZE] = b"x" * (len(block) // mmap.PAGESIZE)
        for _ in range(200):
            if peak() > before + 150:
                break
            time.sleep(0.05)
        block.close()
        time.sleep(0.1)
        assert peak() - before == pytest.approx(200, abs=50)


def test_several_processes_may_not_name_one_card(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match="every process would use cuda:0"):
        choose_device("cuda:0")


@pytest.mark.parametrize(
    ("instructions", "setting", "expected"),
    [
        ("avx2", "auto", False),
        ("avx512_bf16", "auto", True),
        ("amx_bf16", "auto", True),
        ("avx512_bf16", False, False),
        ("avx2", True, True),
    ],
)
def test_bfloat16_follows_the_processor_unless_it_is_set(
    instructions, setting, expected, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instructions: True})
    config = load_config("laptop", {"device": "cpu", "model.bfloat16": setting})
    assert in_bfloat16(config) is expected
