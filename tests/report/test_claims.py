from statistics import fmean

import pandas as pd
import pytest

from speakgr.course import reference_run
from speakgr.errors import UserError
from speakgr.report.claims import CLAIMS, findings, lies_in, open_study, summary, verdicts
from speakgr.runs import export_results
from speakgr.utils.files import write_jsonl

HOLDS, NOISY, FAILS = "holds", "too noisy to tell", "does not hold here"


@pytest.fixture(scope="module")
def found():
    return findings(open_study())


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(1, 2, 1), (-1, 2, 0), (2, 4, 0), (-1, 4, 0), (-2, -1, -1), (4, 5, -1), (0, 0, -1), (1, 1, 1)],
)
def test_an_interval_is_inside_a_range_outside_it_or_across_an_end(low, high, expected):
    assert lies_in(low, high, 0, 3) == expected


@pytest.mark.parametrize(
    ("denied", "checks", "expected"),
    [
        (False, {"a": [1, 1], "b": [1, 1]}, HOLDS),
        (False, {"a": [1, 1], "b": [1, 0]}, NOISY),
        (False, {"a": [0, 1], "b": [1, -1]}, FAILS),
        (True, {"a": [1, -1], "b": [-1, 0]}, HOLDS),  # each method fails one check
        (True, {"a": [1, -1], "b": [1, 0]}, NOISY),
        (True, {"a": [-1, -1], "b": [1, 1]}, FAILS),
    ],
)
def test_a_claim_takes_its_worst_check_and_a_denial_its_best_method(denied, checks, expected):
    rows = [{"method": name, "direction": one} for name, own in checks.items() for one in own]
    place = {"claim": "S8", "setting": "mine", "steps": 1, "denied": denied, "size": float("nan")}
    [verdict] = verdicts(pd.DataFrame(rows).assign(**place)).to_dict("records")
    assert (verdict["direction"], verdict["size"]) == (expected, "–")


@pytest.mark.parametrize(("direction", "size", "expected"), [(1, 0, NOISY), (-1, 1, FAILS)])
def test_the_size_does_no_better_than_the_direction(direction, size, expected):
    row = {"claim": "O3", "setting": "mine", "steps": 1, "denied": False, "method": "a"}
    found = pd.DataFrame([row | {"direction": direction, "size": size}])
    assert verdicts(found)["size"].item() == expected


def test_every_claim_has_a_verdict_from_its_longest_run(found):
    table = summary(found).set_index("claim")
    assert list(table.index) == list(CLAIMS) and len(table) == 19
    assert set(table["direction"]) <= {HOLDS, NOISY, FAILS}
    longest = found.sort_values("steps").groupby("claim")["setting"].last()
    assert table["setting"].to_dict() == longest.to_dict()
    assert found.steps.min() == 24  # the course's; a correction's steps count too


def figure(found, claim, data, method, nth=0):
    own = found[(found.claim == claim) & (found.method == method)]
    return own[own.setting.str.startswith(f"{data},")].iloc[nth]


def test_a_figure_of_several_seeds_has_students_interval(found):
    seeds = [reference_run(f"xquad-seeds/seed-{seed}").rows for seed in range(3)]
    removed = pd.Series([1 - rows["speakgr"]["fkl"] / rows["sft"]["fkl"] for rows in seeds])
    ours = figure(found, "S3", "xquad", "speakgr")
    assert ours.value == pytest.approx(removed.mean())
    assert ours.value_high == pytest.approx(removed.mean() + 4.302653 * removed.sem())


def test_each_kind_of_measure_is_what_its_run_reports(found):
    course, office, exam = map(reference_run, ["course", "office", "crn-exam"])
    sft, speakgr = course.mechanism()[:2].itertuples()
    history = course.history("sft")
    board = office.benchmarks
    chance = fmean(one["chance"] for one in board["benchmarks"] if one["counts"])
    lead = {row["method"]: row["average"] - chance for row in board["rows"]}
    trained = exam.rows["crn"]["parts"]["trained"]
    expected = {
        ("S1", "sample", "sft"): history[-1]["perplexity"] / history[0]["perplexity"],
        ("S10", "sample", "sft"): sft.leakage_share,
        ("S11", "sample", "speakgr"): speakgr.shared_mass - sft.shared_mass,
        ("S12", "sample", "speakgr", 1): 1 - speakgr.last_layer_drift / sft.last_layer_drift,
        ("O1", "amazon-office", "sft"): lead["sft"] / lead["base"],
        ("C1", "cehri_exam.json", "crn"): (trained["fixed"] - trained["broken"]) / 60,
    }
    assert {key: figure(found, *key).value for key in expected} == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("merges", "growth", "expected"),
    [([2, 4, 7, 13, 21, 31], 6.5, HOLDS), ([20, 30, 38, 42, 45], -5.5, FAILS)],
)
def test_the_gaps_of_the_later_merges_are_compared_with_the_earlier(
    merges, growth, expected, tmp_path
):
    office = reference_run("office")
    export_results(office.folder, tmp_path / "mine")
    steps = [step | {"merged": step["step"] in merges} for step in office.history("orbit")]
    write_jsonl(tmp_path / "mine/orbit/history.jsonl", steps)
    own = findings(open_study(str(tmp_path)))
    assert own[own.claim == "O4"].value.item() == growth
    table = summary(own).set_index("claim")
    assert (table.direction["O4"], table.direction["S3"]) == (expected, "not run")


def test_runs_whose_claims_state_no_size_are_judged(tmp_path):
    export_results(reference_run("office").folder, tmp_path)
    (tmp_path / "benchmarks.json").unlink(missing_ok=True)
    table = summary(findings(open_study([tmp_path]))).set_index("claim")
    assert table.loc[["O1", "O4"], "size"].tolist() == ["not run", "–"]


def test_a_claim_is_not_judged_on_some_of_its_methods(smoke_run):
    judged = set(findings(open_study([smoke_run])).claim)
    assert {"S3", "S5"} < judged and not judged & {"S7", "S9", "S11"}  # S9 has only `adaptive`


def test_a_folder_with_no_run_or_no_claim_is_refused(tmp_path):
    with pytest.raises(UserError, match="no run in or under"):
        open_study(str(tmp_path))
    with pytest.raises(UserError, match="test no claim"):
        findings(open_study([reference_run("chat").folder]))


def test_a_ratio_whose_resamples_divide_by_zero_is_too_noisy_to_tell(monkeypatch):
    items = {"sft": {"fkl": [0, 0, 3]}, "speakgr": {"fkl": [0.1, 0.1, 0.1]}}
    monkeypatch.setattr("speakgr.report.claims._items", lambda run, name: items.get(name, {}))
    own = findings(open_study([reference_run("course").folder])).set_index("claim").loc["S3"]
    assert (own.value, own.direction) == (pytest.approx(0.9), 0) and pd.isna(own.value_low)
