import pytest
import torch
import torch.nn.functional as F

from occfast import sequence_loss


def test_both_losses_sum_over_steps_and_average_over_images():
    logits, labels = torch.randn(5, 3, 4).double(), torch.randint(4, (5,))
    softmax = sum(F.cross_entropy(step, labels) for step in logits.unbind(1))
    targets = F.one_hot(labels, 4).double()
    paper = sum(F.binary_cross_entropy(step.softmax(1), targets, reduction="sum") for step in logits.unbind(1)) / 5
    torch.testing.assert_close(sequence_loss(logits, labels), softmax)
    torch.testing.assert_close(sequence_loss(logits, labels, "paper"), paper)


@pytest.mark.parametrize(("kind", "label", "expected"), [("paper", 1, 2000), ("paper", 0, 0), ("softmax", 1, 1000)])
def test_saturated_logits_keep_the_loss_and_its_gradient_finite(kind, label, expected):
    logits = torch.tensor([[[1000.0, 0, -1000]]], requires_grad=True)
    loss = sequence_loss(logits, torch.tensor([label]), kind)
    loss.backward()
    assert loss.item() == pytest.approx(expected)
    assert logits.grad.isfinite().all()


def test_wrong_labels_are_named():
    with pytest.raises(ValueError, match=r"\(N, T, classes\) and \(N,\)"):
        sequence_loss(torch.zeros(2, 3, 4), torch.zeros(2, 4))
    with pytest.raises(TypeError, match="integer dtype"):
        sequence_loss(torch.zeros(2, 3, 4), torch.zeros(2))
