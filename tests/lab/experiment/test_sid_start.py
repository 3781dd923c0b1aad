"""The initialisation of the SID embeddings, as a variant's setting and as a method's hook."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from speakgr.adding import add_documents
from speakgr.config import load_config, with_overrides
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.experiment.inputs import read_inputs
from speakgr.experiment.variants import resolve_variants
from speakgr.methods import Method
from speakgr.runs import open_run
from speakgr.runs.folder import RunFolder
from speakgr.serving import load_retriever
from speakgr.stored import remove_documents

BRIEF = {"device": "cpu", "train.steps": [1, 2, 1], "data.max_documents": 8, "sids.codes": 12}
GROUNDED = load_config("smoke", BRIEF | {"model.sid_start": "documents"})
NOISE = load_config("smoke", BRIEF | {"model.sid_start": "noise"})
ABLATED = "sft@model.sid_start=noise"


class Marked(Method):
    """Initialises every code to one value, and never trains the embeddings."""

    def initialise_sids(self, context, sid_embeddings, text_embeddings):
        return torch.full_like(sid_embeddings, 0.5 if context.trained_passages else 0.25)

    def prepare(self, context):
        return [{"params": context.student.layers[0].parameters()}]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run that initialises from documents, with variants that do not."""
    folder = tmp_path_factory.mktemp("mixed") / "run"
    variants = ["speakgr@sid_start=noise", "interpolate@beta=0@sid_start=noise"]
    run(GROUNDED, folder, ["sft", ABLATED, "speakgr", *variants, Marked()])
    return folder


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy") / "run"
    run(NOISE, folder, ["sft"])
    return folder


@pytest.fixture
def owls(tmp_path):
    path = tmp_path / "owls.txt"
    path.write_text("An owl nests in the barn. It hunts voles after dark. It sleeps all day.")
    return path


def have_equal_weights(*methods):
    first, second = (load_file(method / "model/model.safetensors") for method in methods)
    return all(torch.equal(first[name], second[name]) for name in first)


def test_a_variant_trains_as_a_whole_run_with_that_setting_does(mixed, noisy):
    assert have_equal_weights(mixed / ABLATED, noisy / "sft")
    assert not have_equal_weights(mixed / ABLATED, mixed / "sft")


def test_a_method_is_paired_with_the_sft_of_its_own_initialisation(mixed):
    rows = RunFolder(mixed).rows
    peers = {name: row["versus_sft"]["method"] for name, row in rows.items() if row["versus_sft"]}
    assert peers == {
        "speakgr": "sft",
        "speakgr@sid_start=noise": ABLATED,
        "interpolate@beta=0@sid_start=noise": ABLATED,
        "Marked": "sft",
    }
    assert have_equal_weights(mixed / "interpolate@beta=0@sid_start=noise", mixed / ABLATED)


def test_the_amount_of_noise_is_a_variant_too_and_has_no_peer_until_its_sft(noisy, tmp_path):
    folder = shutil.copytree(noisy, tmp_path / "run")
    name = "speakgr@sid_noise=2"
    assert run(NOISE, folder, [name])[-1]["versus_sft"] is None
    run(NOISE, folder, ["sft@sid_noise=2"])
    assert RunFolder(folder).rows[name]["versus_sft"]["method"] == "sft@sid_noise=2"
    assert not have_equal_weights(folder / "sft@sid_noise=2", folder / "sft")


def test_stored_variants_are_reused_and_the_runs_own_setting_stays_fixed(mixed, tmp_path):
    folder = shutil.copytree(mixed, tmp_path / "run")
    assert run(GROUNDED, folder, [ABLATED]) == list(RunFolder(mixed).rows.values())
    with pytest.raises(UserError, match=r"model\.sid_start was 'documents' and is now 'noise'"):
        run(NOISE, folder, [ABLATED])


def test_a_grid_shows_each_rows_own_initialisation(mixed, noisy):
    table = open_run(mixed, noisy).table().query("method in ['sft', @ABLATED]")
    found = set(zip(table["method"], table["model.sid_start"], strict=True))
    assert found == {("sft", "documents"), (ABLATED, "noise"), ("sft", "noise")}


@pytest.mark.parametrize(
    ("name", "message"),
    [("sft@sid_start=zero", "model.sid_start is 'zero'"), ("sft@model.chat=false", "no setting")],
)
def test_a_wrong_value_or_another_setting_of_the_model_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        resolve_variants([name], GROUNDED)


def test_a_class_keeps_an_argument_of_the_same_name(tmp_path):
    path = tmp_path / "my.py"
    path.write_text(
        "from speakgr.methods import Method\n"
        "class Mine(Method):\n"
        "    def __init__(self, sid_noise=1):\n"
        "        self.sid_noise = sid_noise\n"
    )
    [variant] = resolve_variants([f"{path}:Mine@sid_noise=5@model.sid_noise=2"], GROUNDED)
    assert (variant.method.sid_noise, variant.config.model.sid_noise) == (5, 2)


def test_adding_to_a_variant_initialises_as_that_variant_does(mixed, noisy, owls, tmp_path):
    add_documents(mixed, owls, tmp_path / "a", ABLATED, {"train.steps": [1, 1, 0]})
    add_documents(noisy, owls, tmp_path / "b", "sft", {"train.steps": [1, 1, 0]})
    assert have_equal_weights(tmp_path / "a" / ABLATED, tmp_path / "b/sft")


def test_adding_gives_the_hook_only_the_codes_that_are_new(mixed, owls, tmp_path):
    add_documents(mixed, owls, tmp_path / "more", Marked(), {"train.steps": [1, 1, 0]})
    retriever = load_retriever(tmp_path / "more", device="cpu")
    old, new = retriever.sids[:-1].T.tolist(), retriever.sids[-1].tolist()
    expected = torch.full((3, 12), 0.25)
    for level, code in enumerate(new):
        if code not in old[level]:
            expected[level, code] = 0.5
    table = retriever.model.lm.get_input_embeddings().weight
    assert expected.max() == 0.5
    assert torch.equal(table[retriever.model.vocabulary.level_rows][..., 0], expected)


def test_a_variant_is_measured_again_after_a_removal_and_keeps_its_peer(mixed, tmp_path):
    folder = shutil.copytree(mixed, tmp_path / "run")
    removed, *kept = load_retriever(folder, ABLATED, "cpu").documents
    remove_documents(folder, [removed])
    rows = {row["method"]: row for row in run(GROUNDED, folder, [ABLATED])}
    assert rows["speakgr@sid_start=noise"]["versus_sft"]["method"] == ABLATED
    assert load_retriever(folder, ABLATED, "cpu").documents == kept


@pytest.mark.parametrize(
    ("settings", "is_shifted"),
    [
        ({"model.sid_start": "documents"}, True),
        ({"model.sid_start": "noise"}, False),
        ({"model.sid_start": "documents", "data.source": "sample-shop"}, False),
    ],
)
def test_only_a_retriever_that_starts_from_documents_is_shifted(settings, is_shifted):
    inputs = read_inputs(load_config("smoke", {"device": "cpu"} | settings))
    sids = torch.randint(inputs.config.sids.codes, (len(inputs.collection.passages), 3))
    tables = [
        inputs.new_student(with_overrides(inputs.config, {"model.sid_shift": nats}), sids)
        .model.lm.get_output_embeddings()
        .weight
        for nats in (0, 40)
    ]
    assert torch.equal(*tables) != is_shifted
