import gzip
import os
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock

from speakgr.cli import main
from speakgr.data.reading import read_bytes, read_jsonl
from speakgr.data.writing import fill_in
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


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.gz", gzip.compress(b"bees" * 20)[:-9], "cannot be decompressed"),
        ("plain.gz", b"bees and wasps", "cannot be decompressed"),
        ("large.gz", gzip.compress(b"bees" * 26), "holds more than 100 bytes"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name} {message}"):
        read_bytes(tmp_path / name, most=100)


def test_a_key_that_is_used_twice_is_refused(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"text": "a"}\n{"text": "b", "text": "c"}')
    with pytest.raises(UserError, match=r"line 2: .*'text' is used twice"):
        list(read_jsonl(path))


def test_a_small_file_that_unpacks_without_end_is_refused_early(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b" " * 2**22) * 256)  # 1 GiB in 1 MB
    with pytest.raises(UserError, match="unpacks to over 100 times its size"):
        read_bytes(tmp_path / "a.gz", most=2**27)


def test_a_lack_of_memory_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    def exhaust(*_, **__):
        raise MemoryError

    (tmp_path / "a.gz").write_bytes(gzip.compress(b"bees"))
    monkeypatch.setattr("xopen.xopen", exhaust)
    with pytest.raises(UserError, match="does not fit in memory"):
        read_bytes(tmp_path / "a.gz")


def test_tensors_of_any_kind_are_read_back_unless_their_header_has_changed(tmp_path):
    tensors = {"step": torch.tensor(3), "half": torch.ones(2, 3).bfloat16(), "none": torch.empty(0)}
    write_tensors(path := tmp_path / "a.safetensors", tensors, {"weight": "0.25"})
    found, header = read_tensors(path)
    assert header == {"weight": "0.25"} and all(found[k].equal(tensors[k]) for k in tensors)
    path.write_bytes(path.read_bytes().replace(b"0.25", b"0.75"))
    with pytest.raises(UserError, match="fails its checksum"):
        read_tensors(path)


def test_a_checkpoint_with_a_hole_in_it_is_not_resumed(tmp_path, monkeypatch, capsys):
    checkpoint = tmp_path / "sft/checkpoint.safetensors"
    put_in_place = Path.replace

    def stop_at_the_checkpoint(draft, target):
        put_in_place(draft, target)
        if target == checkpoint:
            raise KeyboardInterrupt

    command = ["run", "--profile", "smoke", "--methods", "sft", "--out", str(tmp_path)]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stop_at_the_checkpoint)
        assert main(command) == 130
    with checkpoint.open("rb+") as file:
        file.seek(checkpoint.stat().st_size // 2)
        file.write(bytes(4096))
    assert main(command) == 2
    assert f"{checkpoint} is damaged (it fails its checksum)" in capsys.readouterr().err


def test_work_that_another_has_in_hand_is_passed_over_and_done_if_it_is_dropped(tmp_path):
    paths = [tmp_path / name for name in "abcd"]
    paths[3].touch()
    other = FileLock(f"{paths[0]}.lock")
    other.acquire()
    written = []

    def write(index):
        written.append(index)
        paths[index].touch()
        if index == 2:
            other.release()

    fill_in(paths, write, "letters")
    assert written == [1, 2, 0]
