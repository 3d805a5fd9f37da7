"""A head that stands in for the LLM."""

from torch import Tensor, nn

from mvfa.tasks.task import Estimates, Task


class AnswerHead(nn.Module):
    """A linear layer that scores a task's answers. The task trains and reads it as it does an LLM."""

    def __init__(self, width: int, task: Task) -> None:
        super().__init__()
        self.classifier, self.task = nn.Linear(width, len(task.answers)), task

    def forward(self, features: Tensor, labels: Tensor | None) -> tuple[Tensor | None, Estimates]:
        log_probs = self.classifier(features).float().log_softmax(-1)
        loss = None if labels is None else self.task.answer_loss(log_probs, labels).mean()
        return loss, self.task.read_answers(log_probs, log_probs.argmax(-1))
