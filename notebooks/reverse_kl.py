"""Train this example method with `speakgr run --methods notebooks/reverse_kl.py:ReverseKL`."""

from torch import Tensor

from speakgr.methods import SpeakGR


class ReverseKL(SpeakGR):
    """Minimise KL(πθ ‖ π0), which lets the student drop a token that the teacher finds likely."""

    def token_divergence(self, teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
        teacher = teacher_logits.log_softmax(-1)
        student = student_logits.log_softmax(-1)
        return (student.exp() * (student - teacher)).sum(-1)
