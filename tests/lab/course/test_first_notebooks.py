"""What notebooks 01 to 06 and the teaching guide say of the recorded runs must be true of them."""

import re
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import nbformat
import pytest

from speakgr.course import reference_run
from speakgr.headless.runner import find
from speakgr.runs import open_run
from speakgr.utils.files import bundled

RUN = reference_run("course", "sft,sft@lr=3e-4,speakgr,adaptive")
TABLE = RUN.table().set_index("method")


def test_retrieval_is_learnt_after_the_language_is_lost():
    snapshots = RUN.snapshots("sft")
    assert list(snapshots) == [1, 2, 4, 8, 16, 32]
    assert snapshots[1]["recall@1"] < 0.15 and snapshots[32]["recall@1"] > 0.7
    assert snapshots[16]["recall@1"] < 0.5 and snapshots[16]["fkl"] > 0.75 * snapshots[32]["fkl"]
    assert TABLE["mrr@10"]["sft"] < TABLE["mrr@10"][["bm25", "dense"]].min()


def test_a_lower_learning_rate_drifts_less_than_speakgr_and_retrieves_as_well():
    assert TABLE.fkl["sft@lr=3e-4"] / TABLE.fkl["sft"] == pytest.approx(0.1, abs=0.03)
    assert TABLE.fkl["sft@lr=3e-4"] < TABLE.fkl["speakgr"]
    assert TABLE["mrr@10"]["sft@lr=3e-4"] == pytest.approx(TABLE["mrr@10"]["sft"], abs=0.05)


def test_sft_has_a_lower_kl_on_its_own_rollouts_than_on_the_test_text():
    assert all(fmean(line["kl"]) < TABLE.fkl["sft"] for line in RUN.recorded("rollouts", "sft"))


def test_the_controller_lowers_its_coefficient_and_then_holds_the_target():
    controller = RUN.config.adaptive.controller(32)
    assert (round(controller.alpha, 2), round(controller.eta, 2)) == (0.37, 0.97)
    steps = RUN.curves().query("method == 'adaptive'").set_index("step")
    assert steps.index[steps.smoothed_kl > 1][0] == 7 and steps.smoothed_kl[32] < 1
    assert steps["lambda"][7] < steps["lambda"][1] < steps["lambda"][24]
    assert steps["lambda"].median() < 0.25 and steps.fkl[32] < steps.fkl[16]
    assert TABLE.fkl["adaptive"] == pytest.approx(TABLE.fkl["speakgr"], rel=0.1)
    assert TABLE["mrr@10_difference"]["speakgr"] >= 0


def test_what_the_layers_show():
    assert TABLE.shared_mass["sft"] < 0.25 and 0.4 < TABLE.shared_mass["speakgr"] < 0.6
    last = TABLE.last_layer_drift
    assert last["speakgr"] / last["sft"] == pytest.approx(0.5, abs=0.1)
    layers = reference_run("course", "speakgr").layers().pivot(index="layer", columns="positions")
    assert layers.drift["all"].idxmax() == layers.index[-1]
    assert layers.cka["all"].loc[12:28].min() > 0.95 > 0.6 > layers.cka.iloc[12:29, 1].max()


def test_documents_are_more_alike_the_longer_their_shared_prefix():
    cosines = [group["cosine"] for group in RUN.recorded("geometry", "base")]
    assert all(shorter < longer for shorter, longer in pairwise(cosines))


@pytest.mark.parametrize("name", ["course", "replication/nq", "replication/xquad"])
def test_what_is_said_to_hold_at_every_scale(name):
    manifests = (bundled("reference") / name).rglob("manifest.json")
    table = open_run(*(path.parent for path in manifests)).table().set_index("method")
    sft, speakgr = table.loc["sft"], table.loc["speakgr"]
    assert 30 < table.perplexity["base"] < 40
    assert sft.fkl >= TABLE.fkl["sft"] > 3 and sft.perplexity > 200
    assert speakgr.fkl_reduction > 0.6 and min(sft["recall@10"], speakgr["recall@10"]) > 0.75
    assert sft.leakage_share < min(0.01, speakgr.leakage_share)
    assert speakgr.shared_mass > sft.shared_mass and speakgr.last_layer_drift < sft.last_layer_drift


@pytest.mark.parametrize("path", find([]), ids=lambda path: path.stem)
def test_the_class_plan_shows_or_skips_each_section(path):
    guide = (Path(__file__).parents[3] / "docs/teaching.md").read_text(encoding="utf-8")
    [row] = re.findall(rf"(?m)^\| [\d–]+ \| {path.name[:2]} \|.*", guide)
    cells = nbformat.read(path, as_version=4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    sections = set(re.findall(r"(?m)^## (.*)", prose))
    optional = {"About this course", "Exercise", "Things to try"}
    assert sections - optional <= set(re.findall(r'"([^"]+)"', row)) <= sections
