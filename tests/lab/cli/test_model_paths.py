"""A model's path on the command line."""

from unittest.mock import Mock

import pytest
from transformers.utils import hub

from speakgr.cli import main


@pytest.mark.parametrize("path", ["./mine", "../mine", "no/such/folder", "models/mine"])
@pytest.mark.parametrize(
    "command",
    [
        "run --profile smoke --model {}",
        "run --profile smoke --model {} --dry-run",
        "run --profile smoke --set sids.embedder={}",
        "drift {} tiny",
        "drift tiny {}",
    ],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(command, path, tmp_path, monkeypatch, capsys):
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    fetch = Mock(side_effect=OSError)
    monkeypatch.setattr(hub, "hf_hub_download", fetch)
    monkeypatch.setattr("speakgr.runs.models.load_embedder", fetch)
    assert main(command.format(path).split()) == 2
    assert f"{path}: there is no such folder" in capsys.readouterr().err
    fetch.assert_not_called()
