"""What was written against a release keeps working. `stored/eabdb5e` was made by that release."""

import inspect
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from speakgr.cli import main
from speakgr.config import load_config, setting_defaults
from speakgr.experiment import run
from speakgr.experiment.variants import resolve_variants
from speakgr.runs import Run
from speakgr.utils.files import bundled, notebooks_folder, read_json, write_json

RELEASE = Path(__file__).parent / "stored/eabdb5e"
SURFACE = read_json(RELEASE / "surface.json")


@pytest.mark.parametrize(("name", "arguments"), SURFACE["names"].items())
def test_a_name_takes_the_calls_that_it_took(name, arguments):
    """In `arguments`, `=` marks a default, and those after `*` go by keyword only."""
    found = pkgutil.resolve_name(name)
    if arguments:
        signature, (ordered, _, _) = inspect.signature(found), arguments.partition("*")
        names = re.findall(r"\w+", ordered)
        everything = dict.fromkeys(re.findall(r"\w+", arguments))
        assert list(signature.bind_partial(*names).arguments) == names
        signature.bind(**everything)
        signature.bind(**{key: None for key in everything if f"{key}=" not in arguments.split()})


@pytest.mark.parametrize(("command", "flags"), SURFACE["flags"].items())
def test_a_command_has_the_flags_that_it_had(command, flags, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert set(flags.split()) <= set(re.findall(r"--?[\w-]+", capsys.readouterr().out))


@pytest.mark.parametrize(("name", "parameters"), SURFACE["notebooks"].items())
def test_a_notebook_has_the_parameters_that_it_had(name, parameters):
    cells = read_json(notebooks_folder() / name)["cells"]
    [cell] = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", [])]
    assert set(parameters.split()) <= {line.partition(" = ")[0] for line in cell["source"]}


def test_no_setting_is_lost():
    assert set(SURFACE["settings"]) <= setting_defaults().keys()


def test_the_command_line_starts_without_torch():
    code = "import sys, speakgr.cli; sys.exit(bool({'torch', 'papermill'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_run_with_a_users_own_methods_is_reused_and_resumed(tmp_path):
    """The release finished a method from a file, and was stopped in one given as an object."""
    folder, inputs = shutil.copytree(RELEASE / "run", tmp_path / "run"), RELEASE.parent / "format-1"
    rows, file = list(Run(folder).rows.values()), RELEASE / "own_methods.py"
    settings = {"device": "cpu", "data.source": str(inputs / "beir"), "sids.latent": 2}
    config = load_config("smoke", settings, inputs / "settings.toml")
    methods = [f"{file}:FromFile@lr=1e-3", runpy.run_path(str(file))["Given"](0.5)]
    first_step = (folder / "Given/history.jsonl").read_text().partition("\n")[0]
    *kept, resumed = run(config, folder, methods)
    assert kept == rows and resumed["method"] == "Given"
    assert (folder / "Given/history.jsonl").read_text().startswith(first_step)
    assert resumed["fkl"] == pytest.approx(read_json(RELEASE / "unbroken.json")["fkl"], rel=1e-3)


def test_the_example_method_is_the_one_that_the_reference_run_is_tied_to():
    request = f"{notebooks_folder() / 'reverse_kl.py'}:ReverseKL"
    [variant] = resolve_variants([request], load_config("smoke"))
    record = Run(bundled("reference") / "rivals").record("ReverseKL")
    assert variant.code_in(record) == variant.code


@pytest.mark.parametrize(
    "command",
    [
        "run --methods speakgr --set sids.embedder=hashed --set train.steps=[1,1,0]",
        "correct sample --items 1 --set correct.epochs=1 --set correct.dpo_steps=0",
    ],
)
def test_a_folder_of_the_laptop_profile_keeps_the_defaults_that_it_had(command, tmp_path):
    """The folder is made with the release's values, and then loses the settings that it lacked."""
    small = ["sids.steps=1", *(f"evaluation.{kind}blocks=1" for kind in ("", "side_", "probe_"))]
    own = [
        *command.split(),
        "--model",
        "tiny",
        "--out",
        str(tmp_path),
        *(f"--set={s}" for s in small),
    ]
    former = ["--config", str(bundled("reference") / "short-prompts.toml")]
    former += ["--set", "data.markdown=false", "--set", "data.held_out=spans"]
    former += ["--set", "train.min_steps=100"] * command.startswith("correct")  # which has no say
    assert main([*own, *former]) == 0
    made = read_json(tmp_path / "manifest.json")
    older = read_json(tmp_path / "manifest.json")
    for key in setting_defaults().keys() - SURFACE["settings"]:
        section, name = key.split(".")
        del older["config"][section][name]
    write_json(tmp_path / "manifest.json", older)
    assert main(own) == 0
    assert read_json(tmp_path / "manifest.json")["config"] == made["config"]
