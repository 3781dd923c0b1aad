"""The rows that stand before the methods': the rankers, and the untrained student."""

import shutil
from statistics import fmean

import pytest

from speakgr.config import load_config
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.measure.rereading import reread
from speakgr.methods import Method
from speakgr.report.figures import run_figures
from speakgr.runs import open_run
from speakgr.runs.folder import RunFolder
from speakgr.runs.models import open_original
from speakgr.serving import load_run
from speakgr.stored import read_stored

SETTINGS = {
    "device": "cpu",
    "data.max_documents": 12,
    "model.sid_start": "documents",
    "train.steps": [1, 0, 0],
    "train.lr": 1e-12,  # so that the trained model is the untrained one
    "evaluation.reread": 3,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baselines") / "run"
    run(load_config("smoke", SETTINGS), folder, ["sft"])
    return folder


@pytest.mark.parametrize("name", ["bm25", "dense"])
def test_the_base_model_reranks_a_baseline_in_the_table_and_in_a_search(folder, name):
    opened = RunFolder(folder)
    collection = read_stored(folder)
    model, tokenizer = open_original(opened.config)
    baseline = load_run(folder, name, "cpu")
    reciprocal_ranks = []
    for query in collection.splits.test:
        text = collection.corpus.queries[query]
        found = baseline.search(text)
        [first] = reread(model, tokenizer, [text], [{one.id: one.passage for one in found[:3]}])
        expected = [*first, *(one.id for one in found[3:])]
        assert [one.id for one in baseline.search(text, reread=3)] == expected
        [right] = collection.corpus.relevant(query)
        reciprocal_ranks.append(1 / (expected.index(right) + 1) if right in expected else 0)
    row = opened.rows[name]
    assert row["reread_mrr@10"] == pytest.approx(fmean(reciprocal_ranks)) != row["mrr@10"]


def test_the_untrained_row_is_the_student_before_its_first_step(folder):
    rows = RunFolder(folder).rows
    for metric in ("mrr@10", "guided_mrr@10", "reread_mrr@10", "perplexity", "sid_mass"):
        assert rows["untrained"][metric] == pytest.approx(rows["sft"][metric], rel=1e-3)
    assert rows["untrained"]["fkl"] == pytest.approx(0, abs=1e-5)
    assert rows["untrained"]["steps"] is rows["untrained"]["versus_sft"] is None


def test_guidance_changes_none_of_the_models_own_metrics(folder, tmp_path):
    settings = SETTINGS | {"search.guided": False, "evaluation.untrained": False}
    *baselines, alone = run(load_config("smoke", settings), tmp_path, ["sft"])
    assert [row["method"] for row in baselines] == ["base", "bm25", "dense"]
    guided = RunFolder(folder).rows["sft"]
    assert guided.keys() - alone.keys() == {"guided_mrr@10", "search_weight"}
    assert guided["reread_mrr@10"] == alone["reread_mrr@10"]
    own, other = (path / "sft/ranking.trec" for path in (folder, tmp_path))
    assert own.read_text() == other.read_text()
    assert load_run(tmp_path, device="cpu").weight is None


def test_the_untrained_student_is_a_level_line_beside_the_rankers(folder):
    figure, _ = run_figures(open_run(folder))["trade_off"]
    assert [shape.name for shape in figure.layout.shapes] == ["bm25", "dense", "untrained"]
    assert [trace.name for trace in figure.data] == ["sft"]


def test_it_is_no_method(folder, tmp_path):
    class Untrained(Method):
        pass

    assert RunFolder(folder).preferred == RunFolder(folder).finished == ["sft"]
    with pytest.raises(UserError, match="untrained is built in"):
        run(
            load_config("smoke", SETTINGS), shutil.copytree(folder, tmp_path / "run"), [Untrained()]
        )
