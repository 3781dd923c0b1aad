import math

import pytest
import torch
import torch.nn.functional as F

from speakgr.losses import chunked_kl, forward_kl, retrieval_loss


def test_retrieval_loss_worked_by_hand():
    logits = torch.tensor([[[1.0, 3.0], [4.0, 1.0]]]).log()  # the targets get 3/4 and 1/5
    assert retrieval_loss(logits, torch.tensor([[1, 1]])) == pytest.approx(math.log(20 / 3))


def test_forward_kl_worked_by_hand():
    teacher, student = torch.tensor([0.5, 0.5]).log(), torch.tensor([0.9, 0.1]).log()
    # ½·ln(5/9) + ½·ln 5 = ln(5/3). The reverse direction would give 0.368.
    assert forward_kl(teacher + 7, student - 2) == pytest.approx(math.log(5 / 3), abs=1e-6)


def test_a_token_that_the_teacher_rules_out_adds_nothing():
    teacher = torch.tensor([0.0, -torch.inf])
    assert forward_kl(teacher, torch.zeros(2)) == pytest.approx(math.log(2))


def test_the_gradient_is_student_minus_teacher():
    teacher, student = torch.randn(2, 5, 9).unbind()
    teacher.requires_grad_(), student.requires_grad_()
    forward_kl(teacher, student).mean().backward()
    torch.testing.assert_close(student.grad, (student.softmax(1) - teacher.softmax(1)) / 5)
    assert teacher.grad is None


@pytest.mark.parametrize("chunk_size", [1, 7, 64])
def test_chunked_kl_equals_dense_kl_on_a_large_vocabulary(chunk_size):
    teacher_head, student_head = (torch.nn.Linear(8, 151_936) for _ in range(2))
    teacher_states, states = torch.randn(20, 8), torch.randn(20, 8, requires_grad=True)
    wanted = [states, *student_head.parameters()]

    target = teacher_head(teacher_states).double().softmax(1).detach()
    dense = F.kl_div(student_head(states).double().log_softmax(1), target, reduction="sum")
    chunked = chunked_kl(teacher_head, teacher_states, student_head, states, chunk_size)

    assert chunked.item() == pytest.approx(dense.item(), rel=1e-4)
    gradients = (torch.autograd.grad(loss, wanted) for loss in (chunked, dense))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_chunked_kl_keeps_the_logits_of_one_chunk_for_the_backward_pass():
    head = torch.nn.Linear(4, 1000)

    def kept_for(positions):
        kept, states = [], torch.randn(positions, 4, requires_grad=True)
        hooks = (lambda tensor: kept.append(tensor.numel()), lambda tensor: tensor)
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            chunked_kl(head, torch.randn(positions, 4), head, states, chunk_size=10)
        return sum(kept)

    assert 0 < kept_for(35) - kept_for(10) < 1000
