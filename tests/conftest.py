import gc

import pytest
import torch
from hypothesis import settings

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.headless.runner import find
from speakgr.utils.files import bundled

NUMBERS = [path.name[:2] for path in find([], everything=True)]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHARED = ("smoke_course", "two_processes", "reference_pages", "chat_run")  # slow, so made once


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in set(SHARED) & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(fixture))
    gc.freeze()  # or each collection between two methods would walk through all of torch


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    monkeypatch.delenv("SPEAKGR_DATA", raising=False)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """A finished run of the three methods. Tests that change it work on a copy."""
    folder = tmp_path_factory.mktemp("smoke") / "run"
    run(load_config("smoke", {"device": "cpu"}), folder)
    return folder


@pytest.fixture(scope="session")
def notes_run(tmp_path_factory):
    """SpeakGR on a folder of text files, with no queries, cut into many passages."""
    folder = tmp_path_factory.mktemp("notes") / "run"
    data = {"source": str(bundled("sample") / "notes"), "passage_words": 25}
    run(load_config("smoke", {"device": "cpu", "data": data}), folder, ["speakgr"])
    return folder


@pytest.fixture(scope="session")
def smoke_course(tmp_path_factory):
    """The run folder that all the notebooks leave on the smoke profile."""
    folder = tmp_path_factory.mktemp("course") / "run"
    assert (
        main(["notebooks", *NUMBERS, "--profile", "smoke", "--device", "cpu", "--out", str(folder)])
        == 0
    )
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


@pytest.fixture(scope="session")
def chat_run(tmp_path_factory):
    """`chat` and SFT on a folder of text files, with no queries."""
    folder = tmp_path_factory.mktemp("chat") / "run"
    data = {"source": str(bundled("sample") / "notes"), "passage_words": 25}
    run(load_config("smoke", {"device": "cpu", "data": data}), folder, ["sft", "chat"])
    return folder
