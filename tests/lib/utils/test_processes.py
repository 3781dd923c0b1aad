"""What each process gets of the work."""

import torch

from speakgr.model.sharding import on_first_whole
from speakgr.utils import processes


def test_every_process_gets_as_many_micro_batches_and_the_scales_make_a_mean(monkeypatch):
    monkeypatch.setattr(processes, "count", lambda: 2)
    shares = []
    for rank in (0, 1):
        monkeypatch.setattr(processes, "rank", lambda rank=rank: rank)
        shares.append(list(processes.micro_batches("abcde", 2)))
    assert shares == [[("ab", 2), ("c", 2)], [("de", 2), ("a", 0)]]


def test_only_the_process_that_writes_keeps_a_whole_tensor(monkeypatch):
    assert on_first_whole(torch.ones(3)).tolist() == [1, 1, 1]
    monkeypatch.setattr(processes, "rank", lambda: 1)
    assert on_first_whole(torch.ones(3)).numel() == 0
