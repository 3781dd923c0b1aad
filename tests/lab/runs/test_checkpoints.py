"""A run that resumes from a checkpoint ends as an unbroken one does."""

import pytest
import torch

from speakgr.controller import Controller
from speakgr.errors import UserError
from speakgr.methods import Method
from speakgr.runs.checkpoints import load_checkpoint, on_first_whole, save_checkpoint
from speakgr.utils import processes
from support import without_cost
from trainings import Training, from_manual


def saving_at(step, path):
    """Return an `after_step` that saves a checkpoint once, after that many steps."""

    def save(state):
        if len(state.history) == step:
            save_checkpoint(state, path)

    return save


def test_a_float16_overflow_stops_training_and_keeps_the_checkpoint(tmp_path):
    live = Training("sft")
    path = tmp_path / "checkpoint.safetensors"

    def save_then_overflow(state):
        save_checkpoint(state, path)
        if len(state.history) == 2:
            state.model.half()
            state.model.lm.model.norm.weight.data.fill_(60_000)

    with pytest.raises(UserError, match=r"step 3 .* in float16.*Train in float32"):
        live.take(5, save_then_overflow)
    assert all(weight.isfinite().all() for weight in live.model.parameters())  # not applied
    restored = Training("sft").state
    load_checkpoint(restored, path)
    assert len(restored.history) == 2
    assert all(weight.isfinite().all() for weight in restored.model.parameters())


class NoisyNormsOnly(Method):
    """Uses every hook, the global generator, and a tensor as state."""

    def prepare(self, context):
        self.noise, self.finished = torch.zeros(()), False
        return [{"params": [context.student.lm.model.norm.weight], "lr": 0.1}]

    def loss(self, model, step):
        self.noise = self.noise + torch.rand(())
        return self.noise * model.lm.model.norm.weight.square().mean()

    def after_update(self, model, step):
        return {"noise": self.noise.item()}

    def finish(self, model):
        self.finished = True

    def state_dict(self):
        return {"noise": self.noise}

    def load_state_dict(self, state):
        self.noise = state["noise"]


def test_a_users_method_gets_every_hook_and_resumes_exactly(tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    whole = Training(NoisyNormsOnly()).take(5, saving_at(2, path)).state
    second = Training(NoisyNormsOnly())
    resumed = second.state
    fresh = {name: weight.clone() for name, weight in resumed.model.named_parameters()}
    load_checkpoint(resumed, path)
    second.take(5)

    assert [line["noise"] for line in resumed.history] == [line["noise"] for line in whole.history]
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    moved = [name for name, w in whole.model.named_parameters() if not torch.equal(w, fresh[name])]
    assert moved == ["lm.model.norm.weight"]
    assert whole.method.finished and max(line["lr"] for line in whole.history) == 0.1


def test_a_damaged_checkpoint_is_named(tmp_path):
    state = Training("sft").state
    path = tmp_path / "checkpoint.safetensors"
    save_checkpoint(state, path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"checkpoint\.safetensors is damaged"):
        load_checkpoint(state, path)


@pytest.mark.parametrize(
    ("name", "optimiser"),
    [
        *((name, "adamw") for name in ("soup", "replay", "orbit_lora", "gated_lora", "crn")),
        ("nullspace+speakgr", "adamw"),
        ("orbit", "adafactor"),
    ],
)
def test_a_resumed_rival_ends_as_an_unbroken_one(name, optimiser, tmp_path):
    settings = {"train": {"optimiser": optimiser}, "orbit": {"tau": 1e-3}, "soup": {"every": 2}}
    path = tmp_path / "checkpoint.safetensors"
    whole = Training(name, **settings).take(5, saving_at(2, path))
    resumed = Training(name, **settings)
    load_checkpoint(resumed.state, path)
    assert without_cost(resumed.take(5).state.history) == without_cost(whole.state.history)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("names", [["EWC"], ["Margin", "TeacherText", "RandomWords"]])
def test_the_manuals_methods_resume_to_the_weights_of_an_unbroken_run(names, tmp_path):
    classes = [from_manual(name) for name in names]
    path = tmp_path / "checkpoint.safetensors"
    whole = Training(tuple(cls() for cls in classes))
    whole.take(5, saving_at(2, path))
    resumed = Training(tuple(cls() for cls in classes))
    load_checkpoint(resumed.state, path)
    assert without_cost(resumed.take(5).state.history) == without_cost(whole.state.history)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_a_resumed_run_keeps_the_pull_that_its_budget_had_reached(tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    whole, resumed = (Training("nullspace", nullspace={"budget": 1e-6}) for _ in range(2))
    whole.take(9, saving_at(4, path))
    load_checkpoint(resumed.state, path)
    assert torch.equal(resumed.take(9).change(), whole.change())
    assert len({record.get("pull") for record in whole.state.history} - {None}) == 3


def test_a_controller_scaled_to_the_runs_length_stays_so_across_a_resume(tmp_path):
    adaptive = {"reference_steps": 96, "alpha": 0.9, "eta": 0.05, "epsilon": 1e-6}
    path = tmp_path / "checkpoint.safetensors"
    whole, resumed = (Training("adaptive", adaptive=adaptive) for _ in range(2))
    whole.take(6, saving_at(2, path))
    load_checkpoint(resumed.state, path)
    resumed.take(6)

    assert without_cost(resumed.state.history) == without_cost(whole.state.history)
    controller = Controller(epsilon=1e-6, alpha=0.6561, eta=0.2)  # k = √(96 / 6) = 4
    for record in resumed.state.history:
        assert record["lambda"] == pytest.approx(controller.weight)
        controller.update(record["speak_loss"])
        assert record["smoothed_kl"] == pytest.approx(controller.smoothed_kl)
    assert controller.weight > 0.11


def test_an_optimiser_that_counts_in_its_groups_resumes(tmp_path):
    class Slowing(torch.optim.SGD):
        def step(self):
            for group in self.param_groups:
                group["taken"] = group.get("taken", 0) + 1
                group["lr"] /= group["taken"]
            super().step()

    class Mine(Method):
        def make_optimiser(self, groups):
            return Slowing(groups, lr=0.1, momentum=0.9)

    path = tmp_path / "checkpoint.safetensors"
    whole = Training(Mine()).take(4, saving_at(2, path))
    resumed = Training(Mine())
    load_checkpoint(resumed.state, path)
    assert torch.equal(resumed.take(4).change(), whole.change())


@pytest.mark.parametrize("name", ["lora+speakgr", "orbit+adaptive", "orbit+lora+speakgr"])
def test_combined_methods_resume(name, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    whole = Training(name, orbit={"tau": 1e-3}).take(5, saving_at(2, path))
    resumed = Training(name, orbit={"tau": 1e-3})
    load_checkpoint(resumed.state, path)
    resumed.take(5)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_only_the_process_that_writes_keeps_a_whole_tensor(monkeypatch):
    assert on_first_whole(torch.ones(3)).tolist() == [1, 1, 1]
    monkeypatch.setattr(processes, "rank", lambda: 1)
    assert on_first_whole(torch.ones(3)).numel() == 0
