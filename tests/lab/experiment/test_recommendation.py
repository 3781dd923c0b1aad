import json
import math
from statistics import fmean

import pytest
import torch

from speakgr.cli import main
from speakgr.config import load_config, with_overrides
from speakgr.data.histories import HistoryBatches, as_query, from_query
from speakgr.data.readers.interactions import read_interactions
from speakgr.errors import UserError
from speakgr.experiment import run
from speakgr.experiment.dry_run import dry_run
from speakgr.experiment.inputs import read_task
from speakgr.measure.rankers import rank_by_prefix, rank_markov, rank_popular
from speakgr.methods import SFT
from speakgr.methods.batch import Batch
from speakgr.recommending import recommend
from speakgr.runs.recommender import as_recommender
from speakgr.training.loop import retrieval_losses
from speakgr.utils.files import bundled, read_json, write_json
from support import ARCHITECTURES, gradient, make_pair, plain_sid_score

HISTORIES = {"ann": [0, 1, 2, 3, 4, 5, 6], "bo": [5, 2, 0, 1], "cy": [3, 4]}
SIDS = [[0, 0, 0], [0, 0, 1], [1, 0, 0], [0, 1, 0], [1, 1, 1], [2, 0, 0], [2, 0, 0]]
SHOP = read_json(bundled("sample") / "shop/Shop.inter.json")


def shop(folder, **settings):
    """The field's three files. The last two items share a SID."""
    write_json(folder / "S.inter.json", HISTORIES)
    write_json(folder / "S.item.json", {n: {"title": f"thing {n}"} for n in range(7)})
    tokens = [[f"<{level}_{code}>" for level, code in zip("abc", sid, strict=True)] for sid in SIDS]
    write_json(folder / "S.index.json", dict(enumerate(tokens)))
    return load_config("smoke", {"data.source": str(folder / "S.inter.json")} | settings)


def collect(config):
    return read_task(config)[0]


def events(folder, *lines):
    (folder / "events.csv").write_text("\n".join(["user,item,time", *lines]))
    (folder / "items.csv").write_text("id,title\n007,Rope\nb,Tent\nc,Stove\n")
    files = {"data.source": folder / "events.csv", "recommend.items": folder / "items.csv"}
    return load_config("smoke", {"task": "recommendation"} | {k: str(v) for k, v in files.items()})


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop") / "run"
    settings = {"data.source": "sample-shop", "recommend.user_tokens": 5, "device": "cpu"}
    run(load_config("smoke", settings), folder, ["sft"])
    return folder


def test_the_last_item_tests_the_one_before_validates_and_every_other_trains_once(tmp_path):
    config = shop(tmp_path, recommend={"history_items": 3}, train={"batch_size": 3})
    collection = collect(config)

    def asked(ids):
        corpus = collection.corpus
        return [("".join(from_query(corpus.queries[q])[1]), *corpus.relevant(q)) for q in ids]

    assert asked(collection.splits.test) == [("345", "6"), ("520", "1")]
    assert asked(collection.splits.validation) == [("234", "5"), ("52", "0")]
    batch = HistoryBatches(collection, config)[0]
    steps = zip(map(from_query, batch.queries), batch.documents, strict=True)
    trained = sorted(("".join(items), next_) for (_, items), next_ in steps)
    assert trained == [("0", 1), ("1", 2), ("12", 3), ("123", 4), ("5", 2)]


def test_a_batch_of_targets_holds_so_many_each_with_its_whole_history(tmp_path):
    assert load_config("orbit").recommend.batch_of == "targets"
    settings = {"recommend": {"history_items": 3, "batch_of": "targets"}, "train.batch_size": 5}
    config = with_overrides(shop(tmp_path), settings)
    batch = HistoryBatches(collect(config), config)[0]
    steps = zip(map(from_query, batch.queries), batch.documents, strict=True)
    trained = sorted(("".join(items), next_) for (_, items), next_ in steps)
    assert trained == [("0", 1), ("01", 2), ("012", 3), ("123", 4), ("5", 2)]


def test_the_baselines_worked_by_hand(tmp_path):
    collection, query = collect(shop(tmp_path)), as_query("new", ["4", "0"])
    assert rank_popular(collection, [query]) == [list("2134056")]
    assert rank_by_prefix(collection, torch.tensor(SIDS), [query]) == [list("13256")]
    after_five = as_query("new", ["3", "5"])  # 2 follows 5 in training, and nothing follows 4
    assert rank_markov(collection, [query, after_five, as_query("new", ["4"])]) == [
        *map(list, ("1234056", "2134056", "2134056"))
    ]


def test_a_table_of_events_is_put_in_order_of_time_and_a_repeated_row_counts_once(tmp_path):
    lines = (
        "u,c,2024-03-01 14:30",
        "u,007,2023-12-31",
        "v,b,10",
        "u,b,2024-03-01",
        "v,c,9",
        "v,b,10",
    )
    config = events(tmp_path, *lines)
    found = read_interactions(config.data, config.recommend, config.sids)
    assert found.histories == {"u": ["007", "b", "c"], "v": ["c", "b"]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("u,b,soon", "line 3: the time is 'soon'"),
        ("u,7,2", "line 3: the item '7' is not in"),
        (",b,2", "line 3: the user or the item is empty"),
        ("u,b,2", "no user of .* has 4 items"),
    ],
)
def test_a_bad_event_is_named(line, message, tmp_path):
    with pytest.raises(UserError, match=message):
        collect(events(tmp_path, "u,c,1", line))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_steps_that_share_a_history_give_the_gradient_of_each_alone(architecture):
    sids = torch.tensor(SIDS)
    retriever = as_recommender(make_pair(architecture)[1], "0123456", sids)
    queries = [as_query("u", items) for items in ("0", "01", "012", "4", "45")]
    targets, model = sids[[1, 2, 3, 5, 0]], retriever.model
    pairs = zip(queries, targets.tolist(), strict=True)
    plain = -sum(plain_sid_score(retriever, *pair) for pair in pairs) / targets.numel()
    ours = gradient(
        model, retrieval_losses(retriever, Batch("", queries, [1, 2, 3, 5, 0]), sids, 8, SFT())
    )
    torch.testing.assert_close(ours, gradient(model, [plain]), atol=1e-6, rtol=0)


def test_a_given_index_is_used_and_items_that_share_a_sid_count_apart(tmp_path):
    config = shop(tmp_path)
    write_json(tmp_path / "S.item.json", {n: {"title": ""} for n in range(7)})  # so none is needed
    rows = run(config, tmp_path / "run", ["sft"])
    assert read_json(tmp_path / "run/sids.json") == read_json(tmp_path / "S.index.json")
    assert [row["method"] for row in rows] == ["base", "popular", "prefix", "markov", "sft"]
    # Ann's history ends in 5, and her last item, 6, has its SID.
    assert read_json(tmp_path / "run/prefix/measures.json")["items"]["mrr@10"][0] == 1


def test_the_figures_are_those_of_recommending_to_every_user(shop_run):
    lines = [line.split() for line in (shop_run / "sft/ranking.trec").read_text().splitlines()]
    ranks = {(query, item): int(rank) for query, _, item, rank, *_ in lines}
    found = [ranks.get((f"test:{user}", str(items[-1])), math.inf) for user, items in SHOP.items()]
    row = read_json(shop_run / "results.json")["rows"][-1]
    assert row["recall@5"] == pytest.approx(fmean(rank <= 5 for rank in found))
    assert row["ndcg@10"] == pytest.approx(fmean(1 / math.log2(1 + rank) for rank in found))
    user, items = next(iter(SHOP.items()))
    suggested = [one.id for one in recommend(shop_run, items[:-1], user=user)]
    assert suggested == [line[2] for line in lines[:10]]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["recommend", "nothing", "--user", "u"], "has no item 'nothing'"),
        (["recommend", "3"], "with --user"),
        (["search", "a"], "of recommendation"),
    ],
)
def test_what_a_shop_cannot_answer(shop_run, command, message, capsys):
    assert main([command[0], str(shop_run), *command[1:]]) == 2
    assert message in capsys.readouterr().err


def test_a_folder_of_histories_is_known_for_one_and_its_index_needs_no_embedder(tmp_path):
    shop(tmp_path)
    (tmp_path / "README.md").write_text("Not a corpus.")
    settings = {"data.source": str(tmp_path), "sids.embedder": "some/embedder"}
    assert load_config("smoke", settings).recommends
    for use_index in (True, False):
        plan = dry_run(load_config("smoke", settings | {"recommend.use_index": use_index}), ["sft"])
        assert ("some/embedder" in plan) != use_index


def test_histories_can_be_inspected_and_orbits_recipe_sized(capsys):
    assert main(["inspect", "sample-shop"]) == 0
    counts = json.loads(capsys.readouterr().out)
    assert (counts["items"], counts["events"]) == (48, sum(map(len, SHOP.values())))
    assert main(["run", "--profile", "orbit", "--data", "sample-shop", "--dry-run"]) == 0
    assert "0 + 0 + 50,000" in capsys.readouterr().out


def test_a_file_of_histories_gets_what_each_does_alone_less_the_items_seen(
    shop_run, tmp_path, capsys
):
    histories = {user: SHOP[user] for user in list(SHOP)[:3]}
    write_json(path := tmp_path / "new.inter.json", histories)
    assert main(["recommend", str(shop_run), "--histories", str(path), "--unseen", "-k", "44"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    for user, items in histories.items():
        everything = [one.id for one in recommend(shop_run, items, k=48, user=user)]
        unseen = [item for item in everything if int(item) not in items][:44]
        assert [line[2] for line in lines if line[0] == user] == unseen != everything[:44]
