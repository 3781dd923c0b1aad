"""Runs and pages that several tests of the lab share."""

import pytest

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.utils.files import bundled


@pytest.fixture(scope="session")
def notes_run(tmp_path_factory):
    """SpeakGR on a folder of text files, with no queries, cut into many passages."""
    folder = tmp_path_factory.mktemp("notes") / "run"
    data = {"source": str(bundled("sample") / "notes"), "passage_words": 25}
    run(load_config("smoke", {"device": "cpu", "data": data}), folder, ["speakgr"])
    return folder


@pytest.fixture(scope="session")
def chat_run(tmp_path_factory):
    """`chat` and SFT on a folder of text files, with no queries."""
    folder = tmp_path_factory.mktemp("chat") / "run"
    data = {"source": str(bundled("sample") / "notes"), "passage_words": 25}
    run(load_config("smoke", {"device": "cpu", "data": data}), folder, ["sft", "chat"])
    return folder


@pytest.fixture(scope="session")
def reference_pages(tmp_path_factory):
    """The course's pages on the reference profile, where nothing can be downloaded."""
    root = tmp_path_factory.mktemp("reference")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HF_HOME", "HF_HUB_CACHE", "SENTENCE_TRANSFORMERS_HOME"):
            patch.setenv(name, str(root / "nothing cached"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        assert main(["notebooks", "--profile", "reference", "--out", str(root / "run")]) == 0
    return root / "run/executed"
