import pytest
import torch

from speakgr.cli import main
from speakgr.config import load_config
from speakgr.data.readers import hub
from speakgr.errors import UserError
from speakgr.experiment import dry_run
from support import make_pair

SMOKE = load_config("smoke")


@pytest.mark.parametrize(
    ("name", "billions"),
    [("Qwen/Qwen3-0.6B", 0.6), ("Qwen/Qwen3-1.7B", 1.7), ("google/gemma-3-1b-it", 1.0)],
)
def test_the_shapes_have_the_sizes_that_their_names_give(name, billions):
    assert round(dry_run.read_shape(name).weights / 1e9, 1) == billions


def test_the_papers_recipe_is_planned_without_a_download(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "kept_cut", lambda name: tmp_path / name)
    monkeypatch.setattr(hub, "download", None)
    monkeypatch.setattr(dry_run.AutoConfig, "from_pretrained", None)
    assert main(["run", "--profile", "paper", "--data", "ms300k", "--dry-run"]) == 0
    plan = capsys.readouterr().out
    for part in ("319,872 documents", "2,000 + 8,000 + 2,000", "msmarco-document", "GB of disk"):
        assert part in plan
    assert not list(tmp_path.iterdir())


def test_a_corpus_at_hand_is_counted():
    plan = dry_run.dry_run(load_config("laptop", {"device": "cpu"}), ["sft"])
    assert "32 documents and 128 training queries" in plan
    assert "3 + 34 + 14" in plan  # 16, 224 and 89.6 examples by 24, stretched from 13.7 steps to 50


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_the_estimate_of_activations_is_near_what_autograd_keeps(architecture):
    sizes = {"hidden_size": 256, "intermediate_size": 768, "head_dim": 128, "num_hidden_layers": 6}
    model = make_pair(architecture, **sizes)[1].model
    weights, kept = {weight.data_ptr() for weight in model.parameters()}, {}

    def keep(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    tokens = model.pack([[first] * 25 for first in range(8)], last=[1] * 8)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model.states(tokens)
    shape = dry_run.Shape(model.lm)
    assert 0.8 < sum(kept.values()) / (4 * 200 * shape.layers * shape.layer_values) < 1.1


def test_the_gpu_profile_is_estimated_to_leave_room_on_a_24_gb_card():
    config, size = load_config("gpu"), dry_run.Size(100_000, 50_000, 20, 10**8)
    assert dry_run.training_bytes(config, dry_run.read_shape(config.model.name), size) < 22e9


def test_an_adapter_costs_less_than_full_training_and_gemma_needs_a_login():
    config = load_config("gpu", {"device": "cpu", "model.name": "google/gemma-3-1b-it"})
    plan = dry_run.dry_run(config, ["sft", "lora"])
    full, lora = (
        float(line.split("|")[-2])
        for line in plan.splitlines()
        if line.startswith(("| sft", "| lora"))
    )
    assert full - lora == pytest.approx(8.4, abs=0.1)  # 3 copies of 700 million weights
    assert "google/gemma-3-1b-it is gated. Accept its licence" in plan


def test_adafactor_saves_two_copies_of_the_weights():
    shape, size = dry_run.read_shape("Qwen/Qwen3-0.6B"), dry_run.Size(100, 50, 20, 10**4)
    adamw, adafactor = (
        dry_run.training_bytes(load_config("gpu", {"train.optimiser": name}), shape, size)
        for name in ("adamw", "adafactor")
    )
    assert adamw - adafactor == pytest.approx(2 * 4 * shape.weights)


def test_given_sids_are_read_and_checked(tmp_path):
    (tmp_path / "sids.json").write_text('{"no such document": [0, 1]}')
    with pytest.raises(UserError, match=r"sids\.json"):
        dry_run.dry_run(load_config("smoke", {"sids.file": str(tmp_path / "sids.json")}), ["sft"])
