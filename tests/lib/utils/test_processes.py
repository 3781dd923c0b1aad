"""What each process gets of the work."""

from speakgr.utils import processes


def test_every_process_gets_as_many_micro_batches_and_the_scales_make_a_mean(monkeypatch):
    monkeypatch.setattr(processes, "count", lambda: 2)
    shares = []
    for rank in (0, 1):
        monkeypatch.setattr(processes, "rank", lambda rank=rank: rank)
        shares.append(list(processes.micro_batches("abcde", 2)))
    assert shares == [[("ab", 2), ("c", 2)], [("de", 2), ("a", 0)]]
