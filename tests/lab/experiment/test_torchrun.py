"""Two CPU processes under torchrun must end where one does."""

import json
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from speakgr.cli import main
from speakgr.utils.files import read_json
from support import read_records

# Shares that are uneven, or empty: 7 examples by twos, and 3 samples by ones.
UNEVEN = ["train.batch_size=7", "train.micro_batch_size=2", "speak.micro_batch_size=1"]
BASELINES = ["orbit@tau=0.01", "orbit_lora@tau=0.01", "gated_lora", "crn", "replay", "lora+speakgr"]
BASELINES += ["nullspace", "chat"]
WATCHED = """
import contextlib, json, os, signal, sys, torch
from speakgr.cli import main
from speakgr.methods import Adaptive
from speakgr.training import loop

def refuse_writes(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    changes = is_write or event in ("os.rename", "os.remove", "os.mkdir")
    path = str(arguments[0])
    if changes and path.startswith(sys.argv[1]) and "/pieces" not in path:
        os._exit(99)

if os.environ["RANK"] != "0":
    sys.addaudithook(refuse_writes)

def stop_once(self, model, step, plain=Adaptive.after_update):
    if step.index == 12 and not stopped and os.environ["RANK"] == "1":  # the other must follow
        stopped.append(step)
        signal.raise_signal(signal.SIGTERM)
    return plain(self, model, step)

def run_out_once(retriever, batch, sids, size, method, plain=loop.retrieval_losses):
    yield from plain(retriever, batch, sids, size, method)
    if name == "whole" and size > 1 and os.environ["RANK"] == "1":  # the other must not mind
        raise torch.OutOfMemoryError

def run_out_after_speaking(self, model, step, plain=Adaptive.loss):
    yield from plain(self, model, step)  # which has exchanged the samples and the KL
    if name == "whole" and step.index == 0 and os.environ["RANK"] == "0" and not ran_out:
        ran_out.append(step)
        raise torch.OutOfMemoryError

Adaptive.after_update = stop_once
Adaptive.loss = run_out_after_speaking
ran_out = []
loop.retrieval_losses = run_out_once
for name, command in json.loads(sys.argv[2]).items():
    stopped = []
    with open(f"{name}-{os.environ['RANK']}.log", "w") as log:
        with contextlib.redirect_stdout(log), contextlib.redirect_stderr(log):
            if "adaptive" in command:
                assert main(command) == 143
            assert main(command) == 0
"""
DYING = """
import os, pathlib, signal, sys
from speakgr.cli import main
from speakgr.methods import Adaptive

def die_once(self, model, step, plain=Adaptive.after_update, died=pathlib.Path("died")):
    if step.index == 12 and os.environ["RANK"] == "1" and not died.exists():
        died.touch()
        for process in (os.getppid(), os.getpid()):  # the whole node, with its torchrun
            os.kill(process, signal.SIGKILL)
    return plain(self, model, step)

Adaptive.after_update = die_once
sys.exit(main(sys.argv[1:]))
"""


def command(folder, *settings, methods="adaptive"):
    options = [part for setting in (*UNEVEN, *settings) for part in ("--set", setting)]
    run = ["run", "--profile", "smoke", "--device", "cpu", "--methods", methods]
    return [*run, *options, "--set", "evaluation.snapshots=[3]", "--out", str(folder)]


def baselines(folder):
    return command(folder, "train.steps=[2,5,1]", methods=",".join(BASELINES))


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    """One launch does all the runs, since starting takes longer than any of them."""
    root = tmp_path_factory.mktemp("two")
    commands = {
        "whole": command(root / "runs/whole"),
        "sharded": command(
            root / "runs/sharded", "train.fsdp=true", "train.gradient_checkpointing=true"
        ),
        "baselines": baselines(root / "runs/baselines"),
    }
    (root / "watched.py").write_text(WATCHED)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    arguments = ["watched.py", root / "runs", json.dumps(commands)]
    done = subprocess.run([*torchrun, *arguments], cwd=root, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    return root


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert main(command(folder)) == 0
    return folder


@pytest.mark.parametrize("name", ["whole", "sharded"])
def test_two_processes_stop_resume_and_end_with_the_weights_and_lambda_of_one(
    alone, two_processes, name
):
    folder = two_processes / "runs" / name
    printed = "".join(log.read_text() for log in two_processes.glob(f"{name}-*.log"))
    assert printed.count("Report:") == printed.count("after step 13") == 1
    assert read_json(folder / "manifest.json")["hardware"]["processes"] == 2

    weights = (load_file(run / "adaptive/model/model.safetensors") for run in (folder, alone))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    two, one = (read_records(run / "adaptive/history.jsonl") for run in (folder, alone))
    assert len({line["lambda"] for line in one}) > 5
    for key in ("lambda", "speak_loss", "retrieval_loss", "grad_norm", "fkl"):
        ours, expected = ([line[key] for line in lines if key in line] for lines in (two, one))
        assert ours == pytest.approx(expected, rel=1e-4, abs=1e-6)
    for name in ("ranking.trec", "samples.json"):
        assert len({(run / "adaptive" / name).read_bytes() for run in (folder, alone)}) == 1
    two, one = (read_json(run / "adaptive/measures.json")["items"] for run in (folder, alone))
    assert two["fkl"] == pytest.approx(one["fkl"], rel=1e-4)


def test_two_nodes_resume_after_one_is_killed(alone, tmp_path):
    (tmp_path / "dying.py").write_text(DYING)

    def launch():
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
        torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
        nodes = [
            subprocess.Popen(
                [*torchrun, f"--node-rank={rank}", "dying.py", *command("run")], cwd=tmp_path
            )
            for rank in (0, 1)
        ]
        try:
            return [node.wait(600) for node in nodes]
        finally:
            for node in nodes:
                node.terminate()

    assert all(launch()) and not (tmp_path / "run/adaptive/model").exists()
    before = read_records(tmp_path / "run/adaptive/history.jsonl")
    assert launch() == [0, 0]
    assert read_records(tmp_path / "run/adaptive/history.jsonl")[:10] == before[:10]
    weights = (
        load_file(run / "adaptive/model/model.safetensors") for run in (tmp_path / "run", alone)
    )
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_methods_that_merge_or_freeze_weights_train_in_two_processes_as_in_one(
    two_processes, tmp_path
):
    assert main(baselines(tmp_path)) == 0
    for method in BASELINES:
        folders = two_processes / "runs/baselines", tmp_path
        two, one = (read_records(folder / method / "history.jsonl") for folder in folders)
        assert any(line.get("merged") for line in one) == method.startswith("orbit")
        for key in ("retrieval_loss", "grad_norm", "merged"):
            ours, expected = ([line.get(key, 0) for line in lines] for lines in (two, one))
            assert ours == pytest.approx(expected, rel=1e-3)
