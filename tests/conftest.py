"""What all tests share. The fixtures import the lab themselves, since tests/lib runs without it."""

import gc

import pytest
import torch
from hypothesis import settings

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
    from speakgr.config import load_config
    from speakgr.experiment import run

    folder = tmp_path_factory.mktemp("smoke") / "run"
    run(load_config("smoke", {"device": "cpu"}), folder)
    return folder


@pytest.fixture(scope="session")
def smoke_course(tmp_path_factory):
    """The run folder that all the notebooks leave on the smoke profile."""
    from speakgr.cli import main
    from speakgr.headless.runner import find

    folder = tmp_path_factory.mktemp("course") / "run"
    numbers = [path.name[:2] for path in find([], everything=True)]
    options = ["--profile", "smoke", "--device", "cpu", "--out", str(folder)]
    assert main(["notebooks", *numbers, *options]) == 0
    return folder
