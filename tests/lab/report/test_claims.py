import math
import re
import shlex
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
import pytest

from speakgr.cli import main
from speakgr.course import reference_run
from speakgr.data.writing import write_jsonl
from speakgr.errors import UserError
from speakgr.experiment.variants import resolve_variants
from speakgr.report.claim_measures import measures_of
from speakgr.report.claim_tables import claim_table, in_unit
from speakgr.report.claims import (
    CLAIMS,
    Estimate,
    apply_claim,
    commands,
    estimate,
    findings,
    judge,
    lies_in,
    open_study,
    summary,
)
from speakgr.runs import export_results, identity

HOLDS = "holds"
NOISY = "too noisy to tell"
FAILS = "does not hold here"
UNTESTED = "not tested here"
T_OF_THREE = 4.302653  # Student's t at 97.5%, with two degrees of freedom


@pytest.fixture(scope="module")
def found():
    return findings(open_study())


def verdict(number, seeds):
    return judge(CLAIMS[number], pd.DataFrame(apply_claim(CLAIMS[number], seeds)))


def hits(count, of=200):
    return [1.0] * count + [0.0] * (of - count)


def blocks(mean):
    return np.linspace(0.9 * mean, 1.1 * mean, 64).tolist()


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (1, 2, 1),
        (-1, 2, 0),
        (2, 4, 0),
        (-1, 4, 0),
        (-2, -1, -1),
        (4, 5, -1),
        (math.nan, math.nan, 0),
    ],
)
def test_an_interval_is_inside_a_range_outside_it_or_across_an_end(low, high, expected):
    assert lies_in(Estimate(0, low, high), 0, 3) == expected


def rises(sft, speakgr):
    return [
        {"sft": {"early_perplexity": [one]}, "speakgr": {"early_perplexity": [other]}}
        for one, other in zip(sft, speakgr, strict=True)
    ]


@pytest.mark.parametrize(
    ("sft", "speakgr", "effect", "size"),
    [
        ([200, 210, 220], [2, 3, 4], HOLDS, HOLDS),
        ([50, 55, 60], [2, 3, 4], HOLDS, FAILS),
        ([1.01, 1.02, 1.03], [1, 1, 1], FAILS, FAILS),
        ([3, 30, 300], [2, 3, 4], NOISY, NOISY),
        ([200, 210, 220], [50, 55, 60], UNTESTED, UNTESTED),  # the control passes too
        ([200, 210], [2, 3], UNTESTED, UNTESTED),
    ],
)
def test_a_collapse_needs_three_seeds_a_tenfold_rise_and_a_control_without_one(
    sft, speakgr, effect, size
):
    judged = verdict("S1", rises(sft, speakgr))
    assert (judged["effect"], judged["size"]) == (effect, size)


@pytest.mark.parametrize(("untrained", "expected"), [(0.04, HOLDS), (0.84, UNTESTED)])
def test_a_model_that_retrieves_before_training_does_not_show_that_sft_does(untrained, expected):
    seeds = [
        {
            "sft": {
                "fkl": blocks(6 + seed / 10),
                "recall@10": hits(170 + seed),
                "first_recall@10": [untrained + seed / 100],
            }
        }
        for seed in range(3)
    ]
    assert verdict("S2", seeds)["effect"] == expected


@pytest.mark.parametrize(
    ("speakgr", "gains", "expected"),
    [(150, [10, 11, 12], HOLDS), (150, [1, 1, 2], NOISY), (192, [5, 6, 7], UNTESTED)],
)
def test_recall_is_judged_below_its_ceiling_and_on_more_than_a_few_queries(
    speakgr, gains, expected
):
    seeds = [
        {"speakgr": {"recall@10": hits(speakgr)}, "adaptive": {"recall@10": hits(speakgr + gain)}}
        for gain in gains
    ]
    assert verdict("S5", seeds)["effect"] == expected


@pytest.mark.parametrize(
    ("tight", "speakgr", "expected"),
    [(60, 180, HOLDS), (180, 180, FAILS), (140, 180, NOISY), (60, 60, UNTESTED)],
)
def test_a_denial_fails_if_one_method_passes_every_check(tight, speakgr, expected):
    seed = {
        "sft@decay_share=0": {"recall@10": hits(160), "fkl": blocks(5)},
        "orbit@tau=0.1": {"recall@10": hits(140), "fkl": blocks(4.5)[::-1]},
        "orbit@tau=0.007": {"recall@10": hits(tight), "fkl": blocks(0.3)[::-1]},
        "speakgr": {"recall@10": hits(speakgr), "fkl": blocks(1)[::-1]},
    }
    assert verdict("S8", [seed])["effect"] == expected


def test_replay_that_helps_on_the_other_text_does_not_pass_for_hardly_helping():
    def seeds(other_text):
        return [
            {
                "sft": {"fkl": blocks(5), "other_text_fkl": [5]},
                "replay": {
                    "fkl": blocks(5 + seed / 10),
                    "other_text_fkl": [other_text + seed / 10],
                },
            }
            for seed in range(3)
        ]

    assert verdict("S7", seeds(5))["effect"] == HOLDS
    assert verdict("S7", seeds(2))["effect"] == FAILS


def test_a_small_loss_that_is_wholly_below_zero_is_a_loss():
    claim = {"checks": CLAIMS["C2"]["checks"][:1]}
    seed = {"base": {"benchmarks": hits(500, 1000)}, "crn": {"benchmarks": hits(480, 1000)}}
    [row] = apply_claim(claim, [seed])
    assert -0.05 < row["low"] < row["high"] < 0
    assert judge(claim, pd.DataFrame([row]))["effect"] == FAILS


def test_an_interval_over_seeds_stays_within_the_range_of_its_measure():
    seeds = [([recall], [recall]) for recall in (0.0, 0.05, 0.1)]
    found = estimate({"measure": "first_recall@10", "unit": "%"}, seeds)
    assert (found.low, found.high) == (0, pytest.approx(0.05 + T_OF_THREE * 0.05 / math.sqrt(3)))


def test_seeds_give_students_interval_on_the_scale_of_their_unit():
    pairs = [([value], [value]) for value in (10, 100, 1000)]
    ratio = estimate({"unit": "times"}, pairs)
    assert (ratio.value, ratio.high) == pytest.approx((100, 10 ** (2 + T_OF_THREE / 3**0.5)), 1e-5)
    plain = estimate({"measure": "fkl", "unit": ""}, [([value], [value]) for value in (4, 5, 6)])
    assert (plain.value, plain.low) == pytest.approx((5, 5 - T_OF_THREE / 3**0.5), 1e-5)


@pytest.mark.parametrize(
    ("check", "pairs"),
    [
        ({}, [([1, 2, 3], [1, 2, 3])]),  # a bootstrap of three numbers
        ({}, [([2], [2])]),
        ({}, [([2], [2])] * 3),  # it would have no width
        ({"how": "difference", "against": "sft"}, [(hits(102), hits(100))]),
        ({"how": "ratio", "against": "sft"}, [(hits(100), hits(1))]),  # a resample divides by 0
    ],
)
def test_too_little_evidence_gives_no_interval(check, pairs):
    assert math.isnan(estimate(check | {"measure": "fkl", "unit": ""}, pairs).low)


def test_every_check_that_decides_has_a_control_and_none_of_ours_is_fooled(found):
    deciding = [claim for claim in CLAIMS.values() if "untested" not in claim]
    assert len(CLAIMS) == 19
    assert all("control" in check for claim in deciding for check in claim["checks"])
    controls = found[(found.control != "") & (found.claim != "S8")]
    assert {"S1", "S2", "S3", "O1", "C1"} <= set(controls.claim)
    assert (controls.effect != 1).all()


def test_speakgrs_claims_are_judged_on_the_replication_alone(found):
    study = open_study()
    settings = found[found.claim.str.startswith("S")].setting.unique()
    assert {run.config.profile for name in settings for run in study[name].runs} == {"replication"}


def test_each_kind_of_measure_is_what_its_run_reports():
    nq, office, exam = map(reference_run, ["replication/nq/seed-0", "office", "crn-exam"])
    sft = {name: fmean(values) for name, values in measures_of(nq, "sft").items()}
    table = nq.table().set_index("method").loc["sft"]
    first, later = nq.history("sft")[0], nq.history("sft")[24]
    assert sft["early_perplexity"] == pytest.approx(later["perplexity"] / first["perplexity"])
    assert sft["first_recall@10"] == first["snapshot"]["recall@10"]
    assert sft["leakage"] / sft["excess"] == pytest.approx(table.leakage_share)
    for name in ("shared_mass", "last_layer_drift", "other_text_fkl", "top1_agreement"):
        assert sft[name] == pytest.approx(table[name], 1e-5)

    board = office.benchmarks
    chance = fmean(one["chance"] for one in board["benchmarks"] if one["counts"])
    average = board["rows"][0]["average"]
    assert fmean(measures_of(office, "base")["benchmarks"]) == pytest.approx(average - chance)

    base, crn = (measures_of(exam, name)["trained_and_answered"] for name in ("base", "crn"))
    said = exam.read("base/measures.json")["said"][:60]
    assert len(base) == sum(bool(text.strip()) for text in said) == 33
    gains = np.subtract(crn, base)
    assert exam.rows["crn"]["parts"]["trained"]["fixed"] - sum(gains > 0) == 7  # as C1's note says
    assert np.count_nonzero(gains) == 6


@pytest.mark.parametrize(
    ("merges", "growth", "expected"),
    [([2, 4, 7, 13, 21, 31], 3.6, HOLDS), ([10, 21, 32, 43, 55], 23 / 22, FAILS)],
)
def test_the_later_gaps_between_merges_are_compared_with_the_earlier(
    merges, growth, expected, tmp_path
):
    office = reference_run("office")
    export_results(office.folder, tmp_path / "mine")
    steps = [step | {"merged": step["step"] in merges} for step in office.history("orbit")]
    write_jsonl(tmp_path / "mine/orbit/history.jsonl", steps)
    own = findings(open_study(str(tmp_path)))
    assert own.query("claim == 'O4' and control == ''").value.item() == pytest.approx(growth)
    table = summary(own).set_index("claim")
    assert table.effect[["O4", "O3", "S3"]].tolist() == [expected, UNTESTED, UNTESTED]


def test_a_claim_gets_its_worst_verdict_among_the_settings_that_test_it():
    settings = {
        "good": rises([200, 210, 220], [2, 3, 4]),
        "smaller": rises([50, 55, 60], [2, 3, 4]),
        "one seed": rises([1], [1]),
    }
    rows = [
        row | {"claim": "S1", "setting": name}
        for name, seeds in settings.items()
        for row in apply_claim(CLAIMS["S1"], seeds)
    ]
    first = summary(pd.DataFrame(rows)).iloc[0]
    assert (first["effect"], first["size"]) == (HOLDS, FAILS)
    _, good, *_ = claim_table(pd.DataFrame(rows), "S1")
    assert good[1:3] == ["good, 3 seeds", "219.5×"] and good[3].startswith("209.8× [")
    assert good[4] == "above 10.0×" and good[5].startswith("SpeakGR: 2.9× [")


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (0.812, "%", "81.2%"),
        (0.0058, "%", "0.58%"),
        (-0.082, "points", "−8.2"),
        (5.545, "", "5.54"),
    ],
)
def test_a_value_is_shown_in_its_unit(value, unit, text):
    assert in_unit(value, unit) == text


def test_a_run_of_one_seed_shows_its_values_and_decides_nothing(smoke_run):
    own = findings(open_study([smoke_run]))
    assert {"S3", "S5"} < set(own.claim) and not set(own.claim) & {"S7", "S9", "S11"}
    assert set(summary(own).effect) == {UNTESTED}


def test_a_folder_with_no_run_or_no_claim_is_refused(tmp_path):
    with pytest.raises(UserError, match="no run in or under"):
        open_study(str(tmp_path))
    with pytest.raises(UserError, match=r"test no claim\. Give .* sft or crn"):
        findings(open_study([reference_run("chat").folder]))


def test_a_run_that_holds_crn_without_each_questions_score_is_told_so():
    exam = reference_run("exam")
    assert "scores" not in exam.rows["crn"]["parts"]["trained"]
    with pytest.raises(UserError, match=r"hold crn, .* each question"):
        findings(open_study([exam.folder]))


@pytest.mark.parametrize("number", CLAIMS)
def test_a_claims_commands_ask_for_the_runs_that_it_is_judged_on(number, monkeypatch):
    class Asked(Exception):
        pass

    def stop(config, out, methods, *_, **__):
        raise Asked(config, out, methods)

    monkeypatch.setattr("speakgr.experiment.run", stop)
    monkeypatch.setattr("speakgr.correcting.experiment.correct", stop)
    monkeypatch.chdir(Path(__file__).parents[3])
    lines = re.findall(r"speakgr ((?:run|correct) .*)", commands(number).replace("$seed", "0"))
    assert lines
    for line in lines:
        with pytest.raises(Asked) as caught:
            main(shlex.split(line))
        config, out, methods = caught.value.args
        recorded = reference_run(out.relative_to("runs").as_posix())
        sections = {*identity.SHARED_SECTIONS, "train"} - {"task", "sids"}  # the data size the SIDs
        if recorded.task == "correction":  # which has no SID embeddings to initialise
            sections = sections - {"model"} | {"model.name", "model.chat", "model.bfloat16"}
        asked, made = (
            identity.binding(one.values(), sections) for one in (config, recorded.config)
        )
        assert asked == made
        assert Path(config.data.source).name == Path(recorded.config.data.source).name
        assert config.data.max_documents == recorded.config.data.max_documents
        if recorded.task != "correction":
            assert [variant.name for variant in resolve_variants(methods, config)] == methods
