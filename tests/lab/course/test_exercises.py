import re
import runpy
from pathlib import Path

import pytest

from speakgr.course.exercises import check
from speakgr.headless.folder import notebooks_folder
from speakgr.measure.answers import f1
from speakgr.measure.distance import InitialSigns
from speakgr.measure.retrieval import NEXT_ITEM_MEASURES, score_queries

PAGE = (Path(__file__).parents[3] / "docs/teaching.md").read_text(encoding="utf-8")
NAMES = runpy.run_path(str(notebooks_folder() / "exercises.py"))
EXERCISES = {name: cases for name, cases in NAMES.items() if name.startswith("my_")}
SOLUTIONS = re.search(r"## Solutions.*?```python\n(.*?)```", PAGE, re.DOTALL)[1]


def verdict(name, source, capsys):
    exec(source, functions := {})
    check(functions[name])
    return capsys.readouterr().out


@pytest.mark.parametrize("name", EXERCISES)
def test_the_teachers_solutions_pass(name, capsys):
    assert verdict(name, SOLUTIONS, capsys).startswith("Correct")


def test_lib_agrees_with_the_answers_that_are_written_out():
    libs = {
        "my_f1": lambda given, right: f1(" ".join(given), [" ".join(right)]),
        "my_sign_dissimilarity": lambda now, first: InitialSigns([first]).dissimilarity([now]),
        "my_ndcg": lambda ranking, right: score_queries(
            {"q": ranking}, {"q": {right: 1}}, ["q"], NEXT_ITEM_MEASURES
        )["ndcg@10"][0],
    }
    for name, lib in libs.items():
        for case in EXERCISES[name]():
            assert lib(*case.arguments) == pytest.approx(case.answer)


SLIPS = {  # exercise -> a piece of its solution, a mistake in its place, and a part of the hint
    "my_collision_rate": [
        ("1 - len(set(sids))", "len(set(sids))", "Take it from 1"),
        ("1 - len(set(sids))", "sum(sids.count(s) > 1 for s in sids)", "first document"),
        ("1 - len(set(sids))", "sum(sids.count(s) > 1 for s in set(sids))", "not the SIDs"),
        ("1 - len(set(sids)) / len(sids)", "len(sids) - len(set(sids))", "not a count"),
        ("1 - len(set(sids)) / len(sids)", "len(sids) / len(set(sids)) - 1", "Divide by"),
        ("1 - len(set(sids)) / len(sids)", "math.nan", "share codes"),
    ],
    "my_level_loss": [
        ("[-blocks", "[blocks", "minus"),
        ("[level].log_softmax(0)", "[level].softmax(0)", "logarithm"),
        ("sum(losses) / len(sid)", "sum(losses)", "their sum"),
        ("blocks[level][level].log_softmax(0)[", "logits[level].log_softmax(0)[4*level+", "only"),
        ("blocks[level][level]", "logits[level]", "own block"),
        ("blocks[level][level]", "blocks[0][level]", "comes first"),
    ],
    "my_movement": [
        ("change @ moment @ change.T", "change @ change.T", "Weigh it"),
        ("change.T).trace()", "change.T).sum()", "the trace"),
        ("change @ moment @ change.T", "change.T @ moment @ change", "columns"),
    ],
    "my_perplexity": [
        (".mean().exp()", ".mean()", "its exp"),
        (".mean().exp()", ".sum().exp()", "their sum"),
        (".mean().exp()", ".mean().neg().exp()", "minus"),
        (".mean().exp()", ".mean().exp2()", "base is e"),
        (".mean().exp()", ".exp().mean()", "Average before exp"),
    ],
    "my_speak_loss": [
        ("p.exp() * (p - q)", "q.exp() * (q - p)", "reverse KL"),
        ("p.exp() * (p - q)", "p.exp() * (q - p)", "The ratio"),
        ("(p - q)).sum(1).mean()", "(p - q)).mean()", "Sum over the tokens"),
        ("(p - q)).sum(1).mean()", "(p - q)).sum()", "their sum"),
        ("(p - q)).sum(1).mean()", "(p - q)).sum(1)", "4 numbers"),
        ("(p - q)", "-q", "cross-entropy"),
        ("(p - q)", "(teacher - student[:, :text])", "no log-probabilities"),
        ("log_softmax(1)", "log_softmax(0)", "each row"),
        ("student[:, :text].log_softmax(1)", "student.log_softmax(1)[:, :text]", "not after"),
        ("student[:, :text]", "student[:, -text:]", "not the first"),
        ("student[:, :text]", "student", "last 3 columns"),
    ],
    "my_next_weight": [
        ("smoothed_kl / epsilon - 1", "smoothed_kl - epsilon", "not K − ε"),
        ("smoothed_kl / epsilon - 1", "1 - smoothed_kl / epsilon", "rises"),
        ("weight * math.exp(0.05 * error)", "weight + 0.05 * error", "nothing is added"),
        ("math.exp(0.05 * error)", "(1 + 0.05 * error)", "not 1 +"),
        ("0.05 * error", "0.05 * (error - 0.05)", "whole error"),
        ("abs(error) <= 0.05", "error <= 0.05", "ends at −δ"),
        ("abs(error) <= 0.05", "0 <= error <= 0.05", "two sides"),
        ("abs(error) <= 0.05", "-0.05 <= error <= 0", "0.04 is within the dead zone"),
        ("-0.2), 0.2)", "-0.2), 99)", "clipped at c"),
        ("-0.2), 0.2)", "-99), 0.2)", "clipped below"),
        ("0.01), 1)", "0.01), 99)", "ceiling"),
        ("0.01), 1)", "0), 1)", "floor"),
    ],
    "my_shared_mass": [
        (".softmax(1)", "", "not logits"),
        (".softmax(1)", ".log_softmax(1)", "their logarithms"),
        (".softmax(1)", ".softmax(0)", "each row"),
        (".sum(1).mean()", ".sum()", "their sum"),
        (".sum(1).mean()", ".mean()", "Sum over the tokens"),
        ("torch.minimum", "torch.maximum", "not the larger"),
        ("torch.minimum", "1 - torch.minimum", "do not share"),
    ],
    "my_f1": [
        ("2 * common / (len(given) + len(right))", "common / len(given)", "precision alone"),
        ("2 * common / (len(given) + len(right))", "common / len(right)", "recall alone"),
        ("2 * common / (len(given) + len(right))", "(common / 3 + common / 2) / 2", "harmonic"),
        ("2 * common", "common", "counts twice"),
        ("2 * common / (len(given) + len(right))", "2 / (3 / common + 2 / common)", "it is 0"),
        ("min(given.count(word), right.count(word))", "word in right", "as often"),
        ("min(given.count(word), right.count(word))", "given.count(word)*(word in right)", "often"),
    ],
    "my_sign_dissimilarity": [
        (" / (original != 0).sum()", "", "not a count"),
        ("weights * original < 0", "weights * original > 0", "kept their sign"),
        ("(weights * original < 0)", "((weights < 0) & (original > 0))", "negative weight"),
        ("(original != 0).sum()", "len(original)", "denominator"),
        ("* original < 0).sum() / (original != 0).sum()", "* original <= 0).sum() / 5", "no sign"),
    ],
    "my_ndcg": [
        ("math.log2", "math.log", "base 2"),
        ("2 + ranking", "1 + ranking", "count from 1"),
        ("math.log2(2 +", "(1 +", "reciprocal rank"),
        ("ranking[:10]", "ranking[:9]", "still counts"),
        ("ranking[:10]", "ranking", "Beyond rank 10"),
        ("right in ranking[:10]", "ranking.index(right) < 10", "not in the ranking"),
    ],
    "my_preference_loss": [
        ("right - wrong", "wrong - right", "The margin"),
        ("-F.logsigmoid", "F.logsigmoid", "minus"),
        ("beta * (right", "(right", "inside the sigmoid"),
        ("F.logsigmoid", "F.sigmoid", "Take the logarithm"),
        ("beta * (right", "0.1 * (right", "that is given"),
    ],
}


@pytest.mark.parametrize(
    ("name", "right", "wrong", "hint"), [(name, *slip) for name in SLIPS for slip in SLIPS[name]]
)
def test_a_usual_slip_gets_its_hint(name, right, wrong, hint, capsys):
    said = verdict(name, SOLUTIONS.replace(right, wrong), capsys)
    assert said.startswith("Not yet") and hint in said


@pytest.mark.parametrize("name", EXERCISES)
def test_every_slip_with_a_hint_is_made_above(name, capsys):
    mistakes = [SOLUTIONS.replace(right, wrong) for right, wrong, _ in SLIPS[name]]
    said = "".join(verdict(name, source, capsys) for source in mistakes)
    assert [hint for case in EXERCISES[name]() for hint in case.slips if hint not in said] == []


@pytest.mark.parametrize(
    ("body", "said"),
    [("'half'", "returns a str"), ("[0.5]", "returns a list"), ("given.size", "AttributeError")],
)
def test_an_answer_of_the_wrong_type_gets_one_line(body, said, capsys):
    [line] = verdict("my_f1", f"def my_f1(given, right): return {body}", capsys).splitlines()
    assert said in line


@pytest.mark.parametrize("holder", ["np.array({})", "np.array([{}])", "np.float32({})"])
def test_a_right_answer_may_come_from_numpy(holder, capsys):
    answer = holder.format("1 - len(set(sids)) / len(sids)")
    source = f"import numpy as np\ndef my_collision_rate(sids): return {answer}"
    assert verdict("my_collision_rate", source, capsys).startswith("Correct")
    assert verdict("my_collision_rate", source.replace("1 - ", ""), capsys).startswith("Not yet")
