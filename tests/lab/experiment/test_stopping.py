"""Signals that arrive in the middle of a step."""

import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
import torch
from safetensors.torch import load_file, save

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.correcting import experiment as correcting
from speakgr.experiment import run, stopping
from speakgr.utils.files import bundled, read_json
from support import read_records, without_cost


@pytest.fixture(autouse=True)
def pythons_own_handlers():
    """A test run in the background starts with Ctrl-C ignored."""
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield
    assert {number: signal.signal(number, before[number]) for number in handlers} == handlers


def send(monkeypatch, signals):
    """signals: by the step, counted over all attempts, before whose update each is sent."""
    steps, clip = count(1), torch.nn.utils.clip_grad_norm_

    def signal_and_clip(*arguments):
        for number in signals.get(next(steps), ()):
            signal.raise_signal(number)
        return clip(*arguments)

    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", signal_and_clip)
    return steps


def outcome(method):
    # Saved again without their headers, whose keys have no fixed order.
    weights = {path.name: save(load_file(path)) for path in method.rglob("*.safetensors")}
    row = read_json(method / "measures.json")["row"]
    return weights, without_cost([row, *read_records(method / "history.jsonl")])


@pytest.mark.parametrize(
    ("command", "method"),
    [
        ("run", "adaptive"),
        ("run", "lora"),
        ("add", "speakgr"),
        ("correct", "crn"),
        ("correct", "lora"),
    ],
)
def test_no_step_is_lost_or_taken_twice(command, method, request, tmp_path, monkeypatch, capsys):
    options = ["--profile=smoke", f"--methods={method}", "--set=train.steps=[3,3,0]"]
    if command == "add":
        parent = request.getfixturevalue("smoke_run")
        options = [str(parent), str(bundled("sample") / "notes"), options[-1]]
    if command == "correct":  # 2 supervised steps, and 4 of DPO
        (tmp_path / "pairs.csv").write_text("question,answer\nSky?,blue\nGrass?,green\n")
        settings = ["--set=correct.epochs=2", "--set=correct.dpo_steps=4", "--items=1"]
        options = [str(tmp_path / "pairs.csv"), *options[:2], *settings]
    whole, stopped = ([command, *options, f"--out={tmp_path / name}"] for name in "ab")
    assert main(whole) == 0

    signals = {1: [signal.SIGINT], 2: [signal.SIGTERM] * 2, 4: [signal.SIGTERM], 6: [signal.SIGINT]}
    steps = send(monkeypatch, signals)
    assert [main(stopped) for _ in range(5)] == [130, 143, 143, 130, 0] and next(steps) == 7
    assert capsys.readouterr().err.count(f"Saved {tmp_path / 'b' / method}. The same command") == 4
    assert outcome(tmp_path / "b" / method) == outcome(tmp_path / "a" / method)


def test_python_gets_the_usual_exceptions_and_a_second_ctrl_c_does_not_wait(
    tmp_path, monkeypatch, caplog
):
    config = load_config("smoke", {"train.steps": [2, 3, 1]})
    caplog.set_level("INFO", "speakgr")
    monkeypatch.setattr(stopping, "ECHO_SECONDS", 0)
    send(monkeypatch, {1: [signal.SIGINT], 2: [signal.SIGTERM], 4: [signal.SIGINT] * 2})
    for stop in (KeyboardInterrupt, SystemExit, KeyboardInterrupt):
        with pytest.raises(stop):
            run(config, tmp_path, ["sft"])
    with ThreadPoolExecutor() as elsewhere:  # where no handler can be set
        assert elsewhere.submit(run, config, tmp_path, ["sft"]).result()[-1]["steps"] == 6
    resumed = [line.split()[-1] for line in caplog.messages if line.startswith("Resuming")]
    assert resumed == ["1.", "2.", "2."]


def test_a_correction_that_is_trained_is_only_measured_and_keeps_its_settings(
    tmp_path, monkeypatch, capsys
):
    command = ["correct", "sample", "--profile=smoke", "--items=1", f"--out={tmp_path}"]
    assert main(command) == 0
    before = read_json(tmp_path / "corrections.json")
    (tmp_path / "crn/measures.json").unlink()
    monkeypatch.setattr(correcting.tuition, "teach", None)
    assert main([*command, "--set=crn.lr=0.5"]) == 2
    assert "crn was trained differently" in capsys.readouterr().err
    assert main(command) == 0 and read_json(tmp_path / "corrections.json") == before


def test_the_notices_name_no_key_since_a_notebook_shows_them_too(tmp_path, capfd, caplog):
    with pytest.raises(KeyboardInterrupt), stopping.holding_signals(tmp_path):
        signal.raise_signal(signal.SIGINT)
    notice = capfd.readouterr().err
    assert notice and "Ctrl-C" not in notice + caplog.text
