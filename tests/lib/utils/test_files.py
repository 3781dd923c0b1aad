import os
import sys

import pytest
import torch

from speakgr.errors import UserError
from speakgr.utils.files import read_tensors, replacing, write_tensors, write_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "results.json"
    write_text(path, "old")
    with (
        pytest.raises(UserError, match=r"results\.json: disk full.*same command"),
        replacing(path) as draft,
    ):
        draft.write_text("half")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no umask")
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_what_is_saved_has_the_users_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        write_tensors(tmp_path / "alone.safetensors", {"a": torch.ones(1)})
        with replacing(tmp_path / "model") as draft:
            (draft / "deep").mkdir(parents=True)
            (draft / "deep/weights").touch(0o600)
    finally:
        os.umask(before)
    modes = [path.stat().st_mode & 0o777 for path in tmp_path.rglob("*") if path.is_file()]
    assert modes == [mode, mode]


def test_tensors_of_any_kind_are_read_back_unless_their_header_has_changed(tmp_path):
    tensors = {"step": torch.tensor(3), "half": torch.ones(2, 3).bfloat16(), "none": torch.empty(0)}
    write_tensors(path := tmp_path / "a.safetensors", tensors, {"weight": "0.25"})
    found, header = read_tensors(path)
    assert header == {"weight": "0.25"} and all(found[k].equal(tensors[k]) for k in tensors)
    path.write_bytes(path.read_bytes().replace(b"0.25", b"0.75"))
    with pytest.raises(UserError, match="fails its checksum"):
        read_tensors(path)
