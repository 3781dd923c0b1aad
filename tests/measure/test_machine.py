import time

import pytest
import torch

from speakgr.errors import UserError
from speakgr.measure.machine import choose_device, watch_memory


def test_a_peak_is_remembered_after_its_memory_is_freed():
    with watch_memory(torch.device("cpu")) as peak:
        before, block = peak(), torch.ones(200 * 2**20, dtype=torch.uint8)
        for _ in range(200):
            if peak() > before + 150:
                break
            time.sleep(0.05)
        del block
        time.sleep(0.1)
        assert peak() - before == pytest.approx(200, abs=50)


def test_several_processes_may_not_name_one_card(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match="every process would use cuda:0"):
        choose_device("cuda:0")
