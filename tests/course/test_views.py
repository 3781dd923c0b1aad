import json
import shutil

import pytest
from bs4 import BeautifulSoup

from speakgr.course import corrections, figures, open_lesson, reference_run, views
from speakgr.errors import UserError
from speakgr.stored import remove_documents
from speakgr.utils.files import bundled, read_json

MARKUP = '<img src="x"> $a$ &amp;'


def soup(view):
    return BeautifulSoup(view.data, "html.parser")


def test_every_position_of_every_control_works_on_the_reference():
    run = reference_run()
    shown = [views.documents_under(run, prefix) for prefix in views.branches(run)]
    shown += [views.side_by_side(run, prompt) for prompt in run.prompts]
    shown += [views.rollouts(run, prompt) for prompt in run.prompts]
    for method in run.methods:
        shown += [views.at_step(run, method, step) for step in run.snapshots(method)]
        shown += [views.beams(run, method, query) for query in run.queries]
    assert len({view.data for view in shown}) == len(shown) > 60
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


def test_the_readers_run_is_not_repeated_when_it_is_ours():
    tables = soup(views.results(reference_run(), reference_run(), reference_run("xquad")))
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
        views.documents_under(run, "everything"),
        views.beams(run, run.methods[0], MARKUP),
        views.side_by_side(run, MARKUP),
        views.asked(run, MARKUP),
        views.sourced(run, MARKUP),
    ]
    for page in map(soup, shown):
        assert MARKUP in page.get_text() and not page.select("img")
    tree = figures.sid_tree(run).data[0]
    assert not any("<" in text or "&quot;" in text for text in [*tree.labels, *tree.hovertext])
    assert len(tree.ids) == len(set(tree.ids)) and set(tree.parents) <= {"", *tree.ids}


def test_a_removed_document_is_listed_nowhere(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run, tmp_path / "run")
    run = open_lesson("smoke", out=folder, methods="sft", overrides="device=cpu")
    query = run.queries[0]

    def shown():
        pages = [views.beams(run, "sft", text) for text in (query, f"{query} Typed.")]
        pages += [views.asked(run, query), views.documents_under(run, "everything")]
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
    remove_documents(folder, gone)
    assert all(any(sign in text for sign in signs) for text in before)
    assert not any(sign in text for sign in signs for text in shown())


def test_the_question_box_shows_the_whole_passage():
    run = reference_run("course", "speakgr")
    query, id_ = next(iter(run.shown_queries.items()))
    passage = run.corpus.documents[run.recorded("asked", "speakgr")[id_]["found"]]
    assert passage in soup(views.asked(run, query)).get_text()


@pytest.mark.parametrize("part", ["unseen", "all"])
@pytest.mark.parametrize("change", ["fixed", "broken", "all"])
def test_every_changed_answer_can_be_seen(part, change):
    run = corrections.reference("exam", "crn")
    rows = soup(corrections.changed(run, "crn", part, change)).select("tr")[1:]
    listed = [tuple(cell.get_text() for cell in row.select("td")[:2]) for row in rows]
    assert sorted(listed) == sorted(
        (kind, name)
        for name, counts in run.rows["crn"]["parts"].items()
        for kind in ("fixed", "broken")
        for _ in range(counts[kind])
        if part in (name, "all") and change in (kind, "all")
    )


def test_advice_shows_what_the_run_measured():
    run = reference_run("rivals")
    cells = soup(views.advice(run, {"need it": "speakgr"})).select("td")
    need, method, removed, difference, _ = (cell.get_text() for cell in cells)
    versus = run.rows["speakgr"]["versus_sft"]
    assert (need, method, removed) == ("need it", "speakgr", f"{versus['fkl_reduction']:.0%}")
    assert difference.startswith(f"{versus['mrr@10_difference']:+.3f} [")


def test_the_sweep_draws_both_methods_at_three_rates():
    sft, speakgr = figures.both_by_rate().data
    assert sft.text == speakgr.text == (" 1e-4", " 3e-4", " 1e-3")
    high = reference_run("xquad-small-high-rate").rows["speakgr"]
    assert (speakgr.x[-1], speakgr.y[-1]) == (high["fkl"], high["mrr@10"])
    runs = [reference_run(name) for name in figures.RATE_SWEEP]
    assert runs[0].sids == runs[1].sids and runs[0].rows["base"] == runs[1].rows["base"]


def test_the_layer_picker_follows_both_controls():
    run = reference_run("course", "sft")
    recorded = run.recorded("mechanism", "sft")
    norms, drift = figures.one_layer(run, 7, "all but the first").data
    assert list(norms.y) == recorded["by_position"]["teacher_norm"][7][1:]
    assert drift.name.endswith(f"CKA {recorded['layers']['all but the first']['cka'][7]:.2f}")
