import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.methods import Method
from support import read_records


def test_tensorboard_holds_each_step_of_a_resumed_run_once(tmp_path):
    stops = [7]

    class Stopped(Method):
        def after_update(self, model, step):
            if step.index in stops:
                stops.clear()
                raise RuntimeError("the power fails")
            return {"merged": True}

    config = load_config("smoke", {"train": {"tracker": "tensorboard", "steps": [2, 6, 2]}})
    with pytest.raises(RuntimeError, match="power"):
        run(config, tmp_path, [Stopped()])
    run(config, tmp_path, [Stopped()])
    events = EventAccumulator(str(tmp_path / "Stopped/tensorboard")).Reload()
    history = read_records(tmp_path / "Stopped/history.jsonl")
    for key in ("loss", "fkl", "merged"):
        expected = {record["step"]: float(record[key]) for record in history if key in record}
        assert [event.step for event in events.Scalars(key)] == list(expected)
        assert [event.value for event in events.Scalars(key)] == pytest.approx([*expected.values()])


def test_a_tracker_is_off_by_default_and_refused_early_where_it_is_missing(
    smoke_run, tmp_path, monkeypatch
):
    assert not list(smoke_run.rglob("events.*"))
    monkeypatch.setattr("accelerate.tracking.get_available_trackers", list)
    with pytest.raises(UserError, match="pip install wandb"):
        run(load_config("smoke", {"train.tracker": "wandb"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
