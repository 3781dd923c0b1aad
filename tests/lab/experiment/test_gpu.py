"""Runs only where there is a CUDA device."""

import pytest
import torch

from speakgr.config import load_config
from speakgr.experiment import run
from speakgr.methods import Adaptive
from speakgr.model.pretrained import tiny_model, tiny_tokenizer
from support import read_records

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-3), (True, 0.05)])
def test_the_gpu_trains_as_the_cpu_does(smoke_run, tmp_path, bfloat16, tolerance):
    rows = run(load_config("smoke", {"device": "cuda", "model.bfloat16": bfloat16}), tmp_path)
    gpu, cpu = (
        [line["retrieval_loss"] for line in read_records(folder / "sft/history.jsonl")]
        for folder in (tmp_path, smoke_run)
    )
    assert gpu == pytest.approx(cpu, abs=tolerance)
    sft, speakgr, _ = rows[4:]
    assert 0 < speakgr["fkl"] < sft["fkl"]


def test_a_random_model_of_qwen3s_shape_trains_and_resumes(tmp_path):
    shape = {
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "initializer_range": 0.02,
    }
    tiny_model(151_936, "qwen3", **shape).save_pretrained(tmp_path / "qwen3")
    tiny_tokenizer().save_pretrained(tmp_path / "qwen3")
    model = {"name": str(tmp_path / "qwen3"), "bfloat16": True}
    train = {"lr": 1e-4, "steps": [2, 6, 2]}
    config = load_config("smoke", {"device": "cuda", "model": model, "train": train})
    stopped = tmp_path / "stopped"

    class StoppedOnce(Adaptive):
        def after_update(self, model, step):
            if step.index == 7 and not stopped.exists():
                stopped.touch()
                raise KeyboardInterrupt
            return super().after_update(model, step)

    with pytest.raises(KeyboardInterrupt):
        run(config, tmp_path / "run", [StoppedOnce()])
    assert (tmp_path / "run/StoppedOnce/checkpoint.safetensors").exists()
    run(config, tmp_path / "run", [StoppedOnce(), "adaptive"])
    resumed, unbroken = (
        [line["loss"] for line in read_records(tmp_path / "run" / name / "history.jsonl")]
        for name in ("StoppedOnce", "adaptive")
    )
    assert resumed == pytest.approx(unbroken, abs=0.05)  # CUDA's sums have no fixed order
