import json

import pytest
import torch

from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.experiment.inputs import read_inputs
from speakgr.experiment.snapshots import token_kl
from support import disturb, plain_kl, read_records, without_cost


def test_snapshots_change_nothing_and_the_last_is_the_saved_model(smoke_run, tmp_path):
    config = load_config("smoke", {"device": "cpu", "evaluation.snapshots": [3, 20, 99]})
    row = run(config, tmp_path, ["speakgr"])[-1]
    history = read_records(tmp_path / "speakgr/history.jsonl")
    taken = {line["step"]: line.pop("snapshot") for line in history if "snapshot" in line}
    assert without_cost(history) == without_cost(read_records(smoke_run / "speakgr/history.jsonl"))
    assert list(taken) == [3, 20]
    assert taken[20]["mrr@10"] == row["validation"]["mrr@10"]
    assert taken[20]["fkl"] == history[-1]["fkl"] != taken[3]["fkl"]
    assert taken[20]["samples"] == json.loads((tmp_path / "speakgr/samples.json").read_bytes())


@torch.no_grad()
def test_a_token_is_coloured_by_the_position_that_predicts_it():
    inputs = read_inputs(load_config("smoke", {"device": "cpu"}))
    student, ids = inputs.new_student().model, inputs.template.tokenizer.encode("tide")
    disturb(student, scale=0.1)
    found = token_kl(inputs, student, ids)
    assert found["tokens"] == list("tide")
    expected = [0, *plain_kl(inputs.teacher, student, ids)[:-1].tolist()]
    assert found["kl"] == pytest.approx(expected, abs=1e-3)
