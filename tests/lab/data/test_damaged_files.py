"""Files that are missing, damaged, too large, or in another process's hands."""

import gzip
from pathlib import Path

import pytest
from filelock import FileLock

from speakgr.cli import main
from speakgr.data.reading import read_bytes, read_jsonl
from speakgr.data.writing import fill_in
from speakgr.errors import UserError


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
