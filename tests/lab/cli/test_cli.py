import json
import os
import subprocess
import sys

import pytest

from speakgr.cli import main
from support import without_cost

WITHOUT_NETWORK = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(99)
sys.addaudithook(refuse)
from speakgr.cli import main
sys.exit(main())
"""


def test_smoke_needs_no_network_and_repeats_in_another_process(smoke_run, tmp_path):
    command = [
        sys.executable,
        "-c",
        WITHOUT_NETWORK,
        "run",
        "--profile",
        "smoke",
        "--device",
        "cpu",
    ]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"mean nothing" in done.stdout
    paths = (folder / "results.json" for folder in (tmp_path / "runs/sample-smoke", smoke_run))
    ours, theirs = (without_cost(json.loads(path.read_text())["rows"]) for path in paths)
    assert ours == theirs


def test_a_variant_may_hold_commas(tmp_path, capsys):
    methods = "sft@steps=[1,1,0], sft@steps=[0,0,1]"
    assert main(["run", "--profile", "smoke", "--out", str(tmp_path), "--methods", methods]) == 0
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [row["steps"] for row in rows[4:]] == [2, 1]
    assert "Validation" in capsys.readouterr().out


def test_inspect(capsys):
    assert main(["inspect", "sample"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert [summary[name] for name in ("documents", "queries", "judgments")] == [32, 192, 192]
    assert [sorted(document) for document in summary["first_documents"]] == [["id", "text"]] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--profile", "huge"], "no profile 'huge'"),
        (["--data", "nowhere.json"], "nowhere.json does not exist"),
        (["--methods", "sft,"], "no method ''"),
        (["--device", "abacus"], "cannot use 'abacus'"),
        (["--config", "nowhere.toml"], "nowhere.toml"),
        (["--set", "sids.codes=2"], "32 documents or passages, but 3 levels of 2 codes give 8"),
        (["--set", "evaluation.block_tokens=99999"], "reads at most 2048 tokens"),
        (["--set", "language.text=nowhere"], "language.text: nowhere"),
        (["--set", "pseudo_queries.file=nowhere"], "pseudo_queries.file: nowhere"),
    ],
)
def test_a_mistake_exits_with_2_before_anything_is_written(options, message, tmp_path, capsys):
    assert main(["run", "--profile", "smoke", "--out", str(tmp_path / "run"), *options]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "value", ["[" * 5000 + "]" * 5000, "{a=" * 5000, "[{" + "a." * 2000 + "a=1}]"], ids="abc"
)
def test_toml_that_is_nested_too_deeply_is_named(value, tmp_path, capsys):
    (path := tmp_path / "deep.toml").write_text(f"seed = {value}")
    for option, named in [(f"--config={path}", path), (f"--set=seed={value}", "seed")]:
        assert main(["inspect", "sample", option]) == 2
        assert f"{named}: it is nested too deeply" in capsys.readouterr().err


def test_a_reader_that_leaves_early_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "speakgr", "inspect", "sample"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
