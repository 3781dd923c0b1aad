import json
import math
import shutil

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from IPython.core.interactiveshell import InteractiveShell
from markupsafe import escape

from speakgr.course import figures, open_lesson, reference_run, views
from speakgr.course.run import Run
from speakgr.errors import UserError
from speakgr.runs import export_results
from speakgr.stored import remove_documents
from speakgr.utils.files import bundled, read_json, write_json

MARKUP = '<img src="x"> $a$ &amp;'


def soup(view):
    return BeautifulSoup(view.data, "html.parser")


def test_every_position_of_every_control_works_on_the_reference():
    run = reference_run("course", "sft,speakgr,adaptive")
    shown = [views.side_by_side(run, prompt) for prompt in run.prompts]
    shown += [views.rollouts(run, prompt) for prompt in run.prompts]
    for method in run.methods:
        shown += [views.at_step(run, method, step) for step in run.snapshots(method)]
        shown += [views.beams(run, method, query) for query in run.queries]
    assert len({view.data for view in shown}) == len(shown) > 50
    with pytest.raises(UserError, match="only what was recorded"):
        views.beams(run, "sft", "A question of my own?")


def test_the_beams_tick_the_path_to_the_right_document():
    run = reference_run()
    query, id_ = next(iter(run.shown_queries.items()))
    [document] = run.corpus.relevant(id_)
    a, b, c = run.sids[document]
    cells = [cell.get_text() for cell in soup(views.beams(run, "sft", query)).select("td")]
    assert [cell for cell in cells if cell.endswith("✓")] == [
        f"{p} ✓" for p in (a, a + b, a + b + c)
    ]


def test_each_document_has_its_rankers_score_unless_the_recording_is_older(tmp_path):
    ours = reference_run()
    query, id_ = next(iter(ours.shown_queries.items()))
    searches = ours.recorded("searches", "sft")
    levels, scores = searches[id_]["levels"], searches[id_].pop("scores")
    text = soup(views.beams(ours, "sft", query)).get_text()
    assert f"({math.exp(max(levels[-1].values())):.3g}):" in text
    bm25 = [f"{document} ({score:.3g}):" for document, score in scores["bm25"].items()]
    assert bm25 and all(line in text for line in bm25)

    export_results(ours.folder, tmp_path)
    write_json(tmp_path / "sft/recorded/searches.json", searches)
    older = soup(views.beams(Run(tmp_path, "Older", ["sft"]), "sft", query)).get_text()
    assert all(f"{document}:" in older for document in scores["bm25"]) and bm25[0] not in older


def test_the_readers_run_is_not_repeated_when_it_is_ours():
    tables = soup(views.results(reference_run(), reference_run(), reference_run("360m")))
    assert len(tables.select("table")) == 2


def test_users_text_stays_text(tmp_path):
    articles = read_json(bundled("sample") / "corpus.json")["data"][:2]
    articles[0]["title"] = MARKUP
    for paragraph in articles[0]["paragraphs"]:
        paragraph["context"] = MARKUP + paragraph["context"]
    data = tmp_path / "corpus.json"
    data.write_text(json.dumps({"data": articles}))
    run = open_lesson("smoke", str(data), out=tmp_path / "run", methods="sft@steps=[1,0,0]")
    shown = [
        views.table(pd.DataFrame({"text": [MARKUP]}), MARKUP),
        views.beams(run, run.methods[0], MARKUP),
        views.side_by_side(run, MARKUP),
        views.asked(run, MARKUP),
    ]
    for page in map(soup, shown):
        assert MARKUP in page.get_text() and not page.select("img")


def test_a_removed_document_is_listed_nowhere(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    run = open_lesson("smoke", out=folder, methods="sft", overrides="device=cpu")
    query = run.queries[0]

    def shown():
        pages = [views.beams(run, "sft", text) for text in (query, f"{query} Typed.")]
        pages += [views.asked(run, query)]
        return [soup(page).get_text() for page in pages]

    before, found = shown(), run.recorded("searches", "sft")[run.shown_queries[query]]
    best = next(id_ for id_, sid in run.sids.items() if "".join(sid) in found["levels"][-1])
    gone = {
        best,
        found["bm25"][0],
        found["dense"][0],
        run.recorded("asked", "sft")[run.shown_queries[query]]["found"],
    }
    signs = [*(f"{id_}: " for id_ in gone), *("".join(run.sids[id_]) for id_ in gone)]
    corpus = run.corpus
    gone |= set(corpus.relevant(run.shown_queries[query]))
    texts = [query, *(corpus.documents[id_][:40] for id_ in gone)]
    remove_documents(folder, gone)
    offered = " ".join([*run.queries, *(views.beams(run, "sft", one).data for one in run.queries)])
    assert not any(escape(text) in offered or text in offered for text in texts)
    assert all(any(sign in text for sign in signs) for text in before)
    assert not any(sign in text for sign in signs for text in shown())


def test_the_question_box_shows_the_whole_passage():
    run = reference_run("course", "speakgr")
    query, id_ = next(iter(run.shown_queries.items()))
    passage = run.corpus.documents[run.recorded("asked", "speakgr")[id_]["found"]]
    assert passage in soup(views.asked(run, query)).get_text()


def rows_of(view):
    return [[cell.get_text() for cell in row.select("th, td")] for row in soup(view).select("tr")]


def test_the_table_of_all_answers_agrees_with_the_question_box():
    run = reference_run("course", "sft,speakgr")
    header, *rows = rows_of(views.all_answers(run))
    assert [row[0] for row in rows] == run.queries
    for question, right, *answers in rows:
        box = views.asked(run, question)
        in_the_box = {model: answer for model, answer, _ in rows_of(box)[1:]}
        assert in_the_box == dict(zip(header[2:], answers, strict=True))
        assert f"({right})" in soup(box).get_text()


def test_a_typed_question_is_searched_by_the_model_alone_as_a_recorded_one_is(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    run = open_lesson("smoke", out=folder, methods="sft", overrides="device=cpu")
    assert run.config.search.guided
    for query, id_ in list(run.shown_queries.items())[:4]:
        [best] = run.recorder.loaded("sft").search(query, k=1)
        assert best.id == run.recorded("asked", "sft")[id_]["found"]


def test_a_table_of_chosen_metrics_leaves_out_the_rows_that_have_none():
    run = reference_run("course", "sft")
    header, *rows = rows_of(views.metrics(run, "recall@1", "reread_mrr@10"))
    assert header == ["Method", "Recall@1", "MRR@10, reranked"]
    assert [row[0] for row in rows] == [name for name in run.rows if name != "base"]
    assert rows[-1][1].startswith(f"{run.rows['sft']['recall@1']:.3f} [") and rows[-1][2] == "–"


def test_bm25_says_so_when_it_finds_nothing(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    run = open_lesson("smoke", out=folder, methods="sft", overrides="device=cpu")
    for query, count in [("Zzyzx?", 1), ("Where do bees live?", 0)]:
        cells = [cell.get_text() for cell in soup(views.beams(run, "sft", query)).select("td")]
        assert all(cells) and cells.count(views.NO_MATCH) == count


@pytest.mark.parametrize("cells", [[["Question"]], pd.DataFrame(), pd.DataFrame(columns=["a"])])
def test_a_table_without_rows_shows_its_caption_and_a_remark(cells):
    page = soup(views.table(cells, "0 broken"))
    assert "0 broken" in page.get_text() and page.select("i") and not page.select("table")


def test_a_data_frame_is_shown_with_its_intervals_counts_and_gaps():
    frame = pd.DataFrame({"n": [1, 2], "fkl": [0.5, None], "fkl_low": [0.25, None], "fkl_high": 1})
    cells = [
        cell.get_text()
        for cell in soup(views.table(frame.astype({"fkl_high": float}), "")).select("th, td")
    ]
    assert cells == ["n", "fkl", "1", "0.500 [0.250, 1.000]", "2", "–"]


def test_data_frames_hold_the_mechanisms_measures():
    run = reference_run("course", "sft,speakgr")
    recorded = run.recorded("mechanism", "speakgr")
    layers = run.layers().set_index(["method", "positions", "layer"])
    cka = recorded["layers"]["all but the first"]["cka"][7]
    assert layers.loc[("speakgr", "all but the first", 7), "cka"] == cka
    own = run.positions(7).query("method == 'speakgr'")
    assert own["drift"].tolist() == recorded["by_position"]["drift"][7]
    assert run.mechanism().iloc[1]["leakage"] == recorded["leakage"]
    assert run.spectrum().groupby("method").size().tolist() == [16] * 2


def test_an_interrupt_fails_the_cell_in_one_line(capsys):
    shell = InteractiveShell.instance()
    try:
        figures.use_style()
        result = shell.run_cell("raise KeyboardInterrupt")
    finally:
        InteractiveShell.clear_instance()
    assert not result.success
    assert capsys.readouterr().out.strip() == figures.INTERRUPTED
