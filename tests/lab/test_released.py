"""What was written against a release, or stored by one, keeps working.

A release made each folder of `stored`. `surface.json` lists what the manual of bec51db shows,
less the breaks of CHANGELOG.md.
"""

import inspect
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from speakgr.adding import add_documents
from speakgr.cli import main
from speakgr.config import load_config, setting_defaults
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.experiment.reuse import as_made_before
from speakgr.experiment.variants import resolve_variants
from speakgr.headless.folder import notebooks_folder
from speakgr.recommending import recommend
from speakgr.report import write_report
from speakgr.runs import identity, open_run, upgrade
from speakgr.runs.folder import RunFolder
from speakgr.runs.version import VERSION
from speakgr.serving import load_chat, load_run
from speakgr.utils.files import bundled, read_json, write_json
from support import read_records

STORED = Path(__file__).parents[1] / "stored"
SURFACE = read_json(STORED / "bec51db/surface.json")
PROFILES = read_json(STORED / "bec51db/profiles.json")
COURSE_OF_FA00261 = {
    "model.sid_start": "documents",
    "train.steps": [2, 16, 6],
    "speak.rollout_every": 12,
    "adaptive.epsilon": 0.3,
}
BRIEF = {"train.steps": [2, 4, 2], "train.checkpoint_every": 4}


@pytest.fixture
def last_release(tmp_path, monkeypatch):
    """Works in a copy of the folder where make.py ran."""
    shutil.copytree(STORED / "format-1/beir", tmp_path / "format-1/beir")
    monkeypatch.chdir(shutil.copytree(STORED / "bec51db", tmp_path / "bec51db"))


def weights_of(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/*/*.safetensors")}


def drift(rows):
    return {row["method"]: row["fkl"] for row in rows}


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


def test_no_setting_is_lost_and_each_new_one_has_its_former_value():
    released, today = PROFILES["laptop"].keys(), setting_defaults().keys()
    assert released - today == {"language.raw"}
    sections = {key.partition(".")[0] for key in released}
    new = identity.binding(setting_defaults(), sections).keys() - released
    assert not new - upgrade.BEFORE.keys(), "Add these to upgrade.BEFORE."


@pytest.mark.parametrize(
    ("profile", "later"), [*((profile, {}) for profile in PROFILES), ("course", COURSE_OF_FA00261)]
)
def test_a_folder_keeps_the_defaults_of_its_release(profile, later, tmp_path):
    made = {key: value for key, value in PROFILES[profile].items() if key != "sids.grow"} | later
    sections = sorted({key.partition(".")[0] for key in made} - {"profile", "device"})
    manifest = read_json(STORED / "bec51db/retrieval/manifest.json")
    write_json(tmp_path / "manifest.json", manifest | {"config": made})
    write_json(tmp_path / "sft/settings.json", {"sections": sections, "settings": {}})
    write_json(tmp_path / "sft/measures.json", {})
    then = identity.binding(RunFolder(tmp_path).manifest["config"], sections)
    now = identity.binding(as_made_before(load_config(profile), tmp_path).values(), sections)
    assert not identity.differences(then, now), "Add the old values to upgrade.FORMER_DEFAULTS."


def test_former_defaults_lie_beneath_what_is_asked_for(tmp_path):
    folder = shutil.copytree(STORED / "bec51db/retrieval", tmp_path / "run")
    manifest = read_json(folder / "manifest.json")
    manifest["config"]["speak"] |= {"prompts": 6, "temperature": 0.5}
    manifest["config"]["language"] |= {"text": "auto", "raw": False}
    write_json(folder / "manifest.json", manifest)
    kept = as_made_before(load_config("laptop", {"data.source": "beir"}), folder)
    assert (kept.speak.prompts, kept.language_text) == (6, "wikitext-2")
    assert kept.speak.temperature == 0.8  # 0.5 was asked for, and must be again
    assert as_made_before(load_config("laptop", {"speak.prompts": 3}), folder).speak.prompts == 3


def test_the_command_line_starts_without_torch():
    code = "import sys, speakgr.cli; sys.exit(bool({'torch', 'papermill'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("version", "passages"), [(1, 3), (2, 4)])  # 1 left documents whole
def test_a_folder_of_each_format_resumes_and_is_searched_and_added_to(tmp_path, version, passages):
    """e0eaafa and 02b6871 each trained `sft` to the end, and were stopped in `adaptive`."""
    stored, inputs = STORED / f"format-{version}", STORED / "format-1"
    folder = shutil.copytree(stored / "run", tmp_path / "run")
    before = drift(read_json(folder / "results.json")["rows"])
    assert write_report(folder).exists()
    assert list(open_run(folder).table()["method"]) == list(before)
    query = read_records(folder / "test_queries.jsonl")[0]
    ranking = [line.split()[2] for line in (folder / "sft/ranking.trec").read_text().splitlines()]
    found = load_run(folder, device="cpu").search(query["text"])
    assert [hit.id.replace(" ", "%20") for hit in found] == ranking[: len(found)]
    added = add_documents(folder, bundled("sample") / "notes", tmp_path / "more")
    assert (added["old"]["queries"], added["new"]["documents"]) == (3, 6)

    settings = {"device": "cpu", "data.source": str(inputs / "beir")}
    config = load_config("smoke", settings, inputs / "settings.toml")
    unbroken = pytest.approx(read_json(stored / "unbroken.json")["fkl"], rel=1e-3)
    assert drift(run(config, folder, ["sft", "adaptive"])) == before | {"adaptive": unbroken}
    assert len(read_json(folder / "sids.json")) == passages


def test_a_run_of_eabdb5e_with_a_users_own_methods_is_reused_and_resumed(tmp_path):
    """The release finished a method from a file, and was stopped in one given as an object."""
    stored, inputs = STORED / "eabdb5e", STORED / "format-1"
    folder = shutil.copytree(stored / "run", tmp_path / "run")
    before = drift(read_json(folder / "results.json")["rows"])
    settings = {"device": "cpu", "data.source": str(inputs / "beir"), "sids.latent": 2}
    config = load_config("smoke", settings, inputs / "settings.toml")
    file = stored / "own_methods.py"
    methods = [f"{file}:FromFile@lr=1e-3", runpy.run_path(str(file))["Given"](0.5)]
    first_step = (folder / "Given/history.jsonl").read_text().partition("\n")[0]
    unbroken = pytest.approx(read_json(stored / "unbroken.json")["fkl"], rel=1e-3)
    assert drift(run(config, folder, methods)) == before | {"Given": unbroken}
    assert (folder / "Given/history.jsonl").read_text().startswith(first_step)


def test_a_run_of_bec51db_chats_and_resumes_to_the_same_weights(last_release):
    before = drift(read_json(Path("retrieval/results.json"))["rows"])
    assert list(open_run("retrieval").table()["method"]) == list(before)
    assert write_report("retrieval").exists()
    assert isinstance(load_chat("retrieval", device="cpu").say("Hello", max_tokens=2).text, str)

    trained = weights_of("retrieval")
    steps = read_records(Path("retrieval/Given/history.jsonl"))[:4]
    config = load_config("laptop", BRIEF | {"data.source": "../format-1/beir"}, "settings.toml")
    own = runpy.run_path("own_methods.py")
    methods = ["sft", "chat", "adaptive@speak.weight=0", "own_methods.py:FromFile"]
    methods += [own["InLesson"](), own["Given"](0.5)]
    *kept, resumed = run(config, "retrieval", methods)
    assert drift(kept) == before and resumed["method"] == "Given"
    assert trained.items() < weights_of("retrieval").items()
    assert read_records(Path("retrieval/Given/history.jsonl"))[:4] == steps
    weights = load_file("retrieval/Given/model/model.safetensors")
    torch.testing.assert_close(weights, load_file("unbroken.safetensors"), rtol=0, atol=1e-5)

    file = Path("own_methods.py")  # from now on, a comment is no edit
    file.write_text(f"# A comment.\n{file.read_text()}")
    assert resolve_variants(methods[3:4], config, Path("retrieval"))[0].name == "FromFile"


def test_a_run_of_fa00261_resumes_and_then_follows_its_code(tmp_path, monkeypatch, caplog):
    """The release finished two versions of a file's method, and was stopped in an object's."""
    for name in ("format-1/beir", "bec51db/lm", "fa00261"):
        shutil.copytree(STORED / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / "fa00261")
    before = drift(read_json(Path("run/results.json"))["rows"])
    assert {row["version"] for row in RunFolder("run").rows.values()} == {"0.2.0"}
    assert load_run("run", device="cpu").method == "FromFile_2"

    trained = weights_of("run")
    steps = read_records(Path("run/Given/history.jsonl"))[:4]
    given = BRIEF | {"data.source": "../format-1/beir", "model.name": "../bec51db/lm"}
    config = load_config("laptop", given, STORED / "bec51db/settings.toml")
    own = runpy.run_path("own_methods.py")
    *kept, resumed = run(config, "run", ["own_methods.py:FromFile", own["Given"](0.5)])
    assert drift(kept) == before and trained.items() < weights_of("run").items()
    assert {row["version"] for row in kept} == {"0.2.0"} and resumed["version"] == VERSION
    assert read_records(Path("run/Given/history.jsonl"))[:4] == steps
    weights = load_file("run/Given/model/model.safetensors")
    torch.testing.assert_close(weights, load_file("unbroken.safetensors"), rtol=0, atol=1e-5)
    assert [line.split()[0] for line in caplog.messages if "0.2.0" in line] == [
        "FromFile_2",
        "Given",
    ]

    requests = ["own_methods.py:FromFile", own["Given"](0.7)]
    assert [one.name for one in resolve_variants(requests, config, Path("run"))] == [
        "FromFile_2",
        "Given_2",
    ]
    file = Path("own_methods.py")
    file.write_text(file.read_text().replace(".square()", ".exp()"))
    assert resolve_variants(requests[:1], config, Path("run"))[0].name == "FromFile_3"


def test_only_a_stored_method_may_name_a_setting_that_it_never_reads(last_release):
    assert resolve_variants(["adaptive@speak.weight=0"], load_config(), Path("retrieval"))
    with pytest.raises(UserError, match="never reads"):
        resolve_variants(["adaptive@speak.weight=2"], load_config(), Path("retrieval"))


def test_a_recommendation_of_bec51db_recommends_and_is_reused(last_release):
    assert list(open_run("recommendation").table()["method"])[-2:] == ["sft", "nullspace"]
    item = next(iter(read_json(Path("recommendation/sids.json"))))
    assert len(recommend("recommendation", [item], k=3, device="cpu")) == 3
    trained = weights_of("recommendation")
    config = load_config("laptop", BRIEF | {"data.source": "sample-shop"}, "settings.toml")
    run(config, "recommendation", ["sft", "nullspace"])
    assert weights_of("recommendation") == trained


def test_a_correction_of_bec51db_is_reused(last_release):
    table = open_run("correction").table()
    assert list(table["method"]) == ["base", "crn", "lora"] and table["unseen"].notna().all()
    trained = weights_of("correction")
    options = ["--config=settings.toml", "--methods=crn,lora", "--items=2", "--out=correction"]
    assert main(["correct", "sample", *options, "--set=crn.rank=4"]) == 0
    assert len(trained) == 2 and weights_of("correction") == trained
