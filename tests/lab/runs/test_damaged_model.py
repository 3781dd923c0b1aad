"""A run whose saved model is damaged can be repaired."""

import shutil

from speakgr.cli import main
from support import flip


def test_the_remedy_for_a_damaged_model_brings_back_the_same_search(smoke_run, tmp_path, capsys):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    search = ["search", str(folder), "hens", "--method", "sft"]
    assert main(search) == 0
    found = capsys.readouterr().out

    flip(folder / "sft/model/model.safetensors")
    assert main(search) == 2
    assert f"delete {folder / 'sft'} " in capsys.readouterr().err

    shutil.rmtree(folder / "sft")
    assert main(["run", "--profile", "smoke", "--device", "cpu", "--out", str(folder)]) == 0
    capsys.readouterr()
    assert main(search) == 0 and capsys.readouterr().out == found
