"""Hold the cases on which `speakgr.course.check` tries a reader's functions.

Each `my_…` returns the cases for the reader's function of the same name. A slip is the value that
a likely mistake gives, stored under the hint for that mistake. A case's own hint is for any other
wrong answer, so it only says what the case tests.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from speakgr.controller import Controller
from speakgr.correcting.objectives import preference_loss
from speakgr.course.exercises import Case
from speakgr.losses import forward_kl, retrieval_loss
from speakgr.measure.mechanism import shared_mass


def _logits(*shape: int) -> Tensor:
    """Return random logits that are the same each time for a given shape."""
    return 2 * torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def my_collision_rate() -> list[Case]:
    """Return the cases for the fraction of documents whose SID an earlier document has."""
    distinct = [(0, 1), (1, 0), (1, 1)]
    shared = [(0, 1)] * 4 + [(2, 2)] * 2 + [(1, 2)]
    unique = {"That is the fraction of distinct SIDs. Take it from 1.": 1}
    slips = {
        "The first document to take a SID is no collision.": 6 / 7,
        "Count the documents that collide, not the SIDs that they share.": 2 / 7,
        "Return a fraction of the documents, not a count.": 4,
        "Divide by the number of documents, not of distinct SIDs.": 4 / 3,
    }
    return [
        Case((distinct,), 0, "These SIDs share codes, but no two are the same.", unique),
        Case((shared,), 4 / 7, "A document collides if an earlier one has its SID.", slips),
    ]


def my_level_loss() -> list[Case]:
    """Return the cases for the retrieval loss of one SID, averaged over its levels."""
    one = _logits(1, 4)
    three = _logits(3, 12)
    sid = torch.tensor([1, 3, 0])
    first = retrieval_loss(one[None], torch.tensor([[2]]))
    own_blocks = three.view(3, 3, 4).diagonal().T  # (levels, codes): each level's own columns
    total = retrieval_loss(own_blocks[None], sid[None])
    of_one = {
        "The loss is minus the log-probability.": -first,
        "Take the logarithm of the probability.": -(-first).exp(),
    }
    whole = F.cross_entropy(three, sid + torch.tensor([0, 4, 8]))
    of_three = {
        "Average over the levels; that is their sum.": total,
        "Each softmax runs over its own level's columns only.": whole,
        "Each level has its own block of columns.": F.cross_entropy(three, sid),
        "Only the first level's block comes first.": F.cross_entropy(three[:, :4], sid),
    }
    return [
        Case((one, [2]), first, "With one level it is the plain cross-entropy.", of_one),
        Case((three, sid.tolist()), total / 3, "Here are three levels of four codes.", of_three),
    ]


def my_perplexity() -> list[Case]:
    """Return the cases for the perplexity of target tokens under some logits."""
    logits = _logits(5, 7)
    targets = torch.tensor([0, 3, 3, 6, 1])
    losses = F.cross_entropy(logits, targets, reduction="none")
    slips = {
        "That is the mean loss. Perplexity is its exp.": math.log(7),
        "Average the losses; that is exp of their sum.": 7**5,
        "The loss is minus the log-probability.": 1 / 7,
        "These logarithms are natural, so the base is e.": 2 ** math.log(7),
    }
    late = {"Average before exp.": losses.exp().mean()}
    return [
        Case((torch.zeros(5, 7), targets), 7, "A uniform guess among n tokens gives n.", slips),
        Case((logits, targets), losses.mean().exp(), "Each row has its own target.", late),
    ]


def my_speak_loss() -> list[Case]:
    """Return the cases for the forward KL over the text tokens, averaged over positions."""

    def case(teacher: Tensor, student: Tensor, hint: str) -> Case:
        kl = forward_kl(teacher, student[:, :6])
        p = teacher.log_softmax(1)
        q = student[:, :6].log_softmax(1)

        def weighed(ratios: Tensor) -> Tensor:
            return (p.exp() * ratios).sum(1).mean()

        leaky = student.log_softmax(1)[:, :6]
        slips = {
            "That is the reverse KL. Weigh by the teacher.": forward_kl(q, p).mean(),
            "The ratio is the teacher's probability over the student's.": -kl.mean(),
            "Sum over the tokens; only the positions are averaged.": kl.mean() / 6,
            "Average over the positions; that is their sum.": kl.sum(),
            "That is the cross-entropy. Take off the teacher's entropy.": weighed(-q),
            "Logits are no log-probabilities yet.": weighed(teacher - student[:, :6]),
            "The softmax runs along each row.": forward_kl(teacher.T, student.T[:6]).sum() / 4,
            "Drop the SID columns before the softmax, not after.": weighed(p - leaky),
            "The SID columns are the last, not the first.": forward_kl(p, student[:, -6:]).mean(),
        }
        return Case((teacher, student), kl.mean(), hint, slips)

    return [
        case(_logits(4, 6), _logits(5, 6)[:4], "Here are 4 positions, 6 text tokens and no SIDs."),
        case(_logits(4, 6), _logits(4, 9), "Here the student's last 3 columns are SID tokens."),
    ]


def my_next_weight() -> list[Case]:
    """Return the cases for one update of λ by the adaptive controller."""

    def case(weight: float, kl: float, *hints: Any) -> Case:
        return Case((weight, kl, 2.0), Controller(2.0, weight=weight).update(kl), *hints)

    slips = {
        "The error is K / ε − 1, not K − ε.": 0.5 * math.exp(0.05 * 0.2),
        "λ rises when K is above ε.": 0.5 * math.exp(-0.05 * 0.1),
        "λ is multiplied by exp(η e); nothing is added to it.": 0.5 + 0.05 * 0.1,
        "The factor is exp(η e), not 1 + η e.": 0.5 * (1 + 0.05 * 0.1),
        "Beyond the dead zone the whole error counts.": 0.5 * math.exp(0.05 * 0.05),
    }
    never = {"The dead zone ends at −δ; this error is below it.": 0.5}
    return [
        case(0.5, 2.2, "Here e is 0.1, and no limit applies.", slips),
        case(0.5, 1.8, "Here e is −0.1, and no limit applies.", never),
        case(0.5, 18.0, "The error is clipped at c."),
        case(0.5, 0.2, "The error is clipped below as well as above."),
        case(0.5, 2.08, "An error of 0.04 is within the dead zone."),
        case(0.5, 1.92, "The dead zone has two sides: −0.04 is within it too."),
        case(1.0, 4.0, "λ has a ceiling."),
        case(0.01, 1.0, "λ has a floor."),
    ]


def my_shared_mass() -> list[Case]:
    """Return the cases for the probability mass that a teacher and a student share."""
    teacher = _logits(4, 6)
    student = _logits(5, 6)[:4]
    mass = shared_mass(teacher, student).mean()
    in_logs = teacher.log_softmax(1).minimum(student.log_softmax(1))
    by_column = teacher.softmax(0).minimum(student.softmax(0))
    slips = {
        "Compare probabilities, not logits.": teacher.minimum(student).sum() / 4,
        "Compare probabilities, not their logarithms.": in_logs.sum() / 4,
        "Average over the positions; that is their sum.": mass * 4,
        "Sum over the tokens; only the positions are averaged.": mass / 6,
        "The softmax runs along each row.": by_column.sum() / 4,
        "Take the smaller probability of each token, not the larger.": 2 - mass,
        "That is the mass that they do not share.": 1 - mass,
    }
    return [
        Case((teacher, student), mass, "Here are 4 positions and 6 tokens.", slips),
        Case((teacher, teacher + 3), 1, "Adding a number to every logit changes nothing."),
    ]


def my_f1() -> list[Case]:
    """Return the cases for the F1 of an answer's words against the right ones."""
    slips = {
        "That is the precision alone.": 2 / 3,
        "That is the recall alone.": 1,
        "The mean of precision and recall is the harmonic one.": 5 / 6,
        "Each common word counts twice, once for each side.": 2 / 5,
    }
    right = ["royal", "jelly"]
    repeated = "A word counts as often as both sides have it."
    return [
        Case((["fed", *right], right), 4 / 5, "Here c is 2, m is 3 and n is 2.", slips),
        Case((["honey"], right), 0, "With no word in common it is 0."),
        Case((["jelly"] * 3, right), 2 / 5, repeated),
        Case((["very", "very", "old"], ["very", "very", "new"]), 2 / 3, repeated),
    ]


def my_sign_dissimilarity() -> list[Case]:
    """Return the cases for the fraction of weights whose sign has flipped."""
    signed = torch.tensor([[9.0, -1, -2, 3, -4], [1, 1, -5, -1, -1]])  # now, and at first
    from_zero = torch.tensor([[-1.0, 2, 1, 3, -4], [1, 1, 1, 0, 0]])
    slips = {
        "Return a fraction of the weights, not a count.": 2,
        "That is the fraction that kept their sign.": 3 / 5,
        "A negative weight can flip too.": 1 / 5,
    }
    zeros = {
        "A weight that began at zero is left out of the denominator too.": 1 / 5,
        "A weight that began at zero has no sign to lose.": 3 / 5,
    }
    return [
        Case(signed.unbind(), 2 / 5, "Only the signs count.", slips),
        Case(from_zero.unbind(), 1 / 3, "Leave out those that began at zero.", zeros),
    ]


def my_ndcg() -> list[Case]:
    """Return the cases for NDCG@10 with one right item."""
    ranking = list("abcdefghijk")
    slips = {
        "The logarithm is to base 2.": 1 / math.log(4),
        "Ranks count from 1, so this one is 3.": 1 / math.log2(3),
        "That is the reciprocal rank.": 1 / 3,
    }
    return [
        Case((ranking, "c"), 0.5, "The right item is at rank 3.", slips),
        Case((ranking, "a"), 1, "The first rank is worth 1."),
        Case((ranking, "j"), 1 / math.log2(11), "Rank 10 still counts."),
        Case((ranking, "k"), 0, "Beyond rank 10 it is worth nothing."),
        Case((ranking, "z"), 0, "An item that is not in the ranking is worth nothing."),
    ]


def my_preference_loss() -> list[Case]:
    """Return the cases for the preference loss of a right and a wrong answer."""
    right, wrong = torch.tensor([-1.0, -21.0])
    loss = preference_loss(right, wrong, 0.1)
    slips = {
        "The margin is the right answer's less the wrong one's.": loss + 2,
        "The loss is minus the logarithm.": -loss,
        "β scales the margin, inside the sigmoid.": preference_loss(right, wrong, 1),
        "Take the logarithm of the sigmoid.": -(-loss).exp(),
    }
    return [
        Case((right, wrong, 0.1), loss, "Here β times the margin is 2.", slips),
        Case((right, right, 0.5), math.log(2), "Two equally likely answers give log 2."),
        Case((wrong, right, 0.2), preference_loss(wrong, right, 0.2), "Use the β that is given."),
    ]


def my_movement() -> list[Case]:
    """Return the cases for how far a change of weights moves a layer's output."""
    change = torch.tensor([[1.0, 0], [2, 1]])
    inputs = torch.tensor([[1.0, 1], [3, 0], [0, 2]])
    moment = inputs.T @ inputs / 3
    answer = (10 + 45 + 4) / 3  # the mean of ‖D·x‖²
    transposed = change.T @ moment @ change
    slips = {
        "That is the size of the change alone. Weigh it by the inputs.": 6,
        "Take the trace, not the sum of every entry.": (change @ moment @ change.T).sum(),
        "C belongs to the inputs, which are the columns of D.": transposed.trace(),
    }
    unused = torch.tensor([[0.0, 5], [0, 7]]), torch.tensor([[4.0, 0], [0, 0]])
    return [
        Case((change, moment), answer, "It is the mean of ‖D·x‖² over the inputs x.", slips),
        Case(unused, 0, "This change lies in a direction that no input uses."),
    ]
