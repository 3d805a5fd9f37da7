"""The allowed answers as a tree of tokens, so that one pass scores them all."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mvfa.backbone.prompts import Ids
from mvfa.backbone.transfer import send


class Answers:
    """A finite set of token sequences, none a prefix of another.

    A node is a proper prefix of an answer: a place where the LLM predicts a token. Node 0, the empty prefix, is the
    end of the prompt.

    Attributes:
        tokens: (answers, depth), padded on the right. `real` is false at the padding.
        nodes: (answers, depth), the node that predicts each token.
        branch_tokens: The last token of every node but the first.
        branch_visible: Which of those nodes lie on the path to which.
    """

    def __init__(self, answers: Sequence[Ids]) -> None:
        self.sequences = list(answers)
        prefixes = sorted({answer[:length] for answer in answers for length in range(len(answer))})
        if not all(answers) or len(set(answers)) < len(answers) or set(prefixes) & set(answers):
            raise ValueError("The backbone's tokenizer cannot tell the answers apart. Choose another backbone.")
        depth, node = max(map(len, answers)), {prefix: index for index, prefix in enumerate(prefixes)}
        self.real = np.arange(depth) < np.array([len(answer) for answer in answers])[:, None]
        self.tokens, self.nodes = np.zeros((2, len(answers), depth), dtype=np.int64)
        self.tokens[self.real] = [token for answer in answers for token in answer]
        self.nodes[self.real] = [node[answer[:length]] for answer in answers for length in range(len(answer))]
        branches = prefixes[1:]
        self.branch_tokens = np.array([branch[-1] for branch in branches], dtype=np.int64)
        on_path = [[branch[: len(other)] == other for other in branches] for branch in branches]
        self.branch_visible = np.array(on_path, dtype=bool).reshape(len(branches), len(branches))

    @property
    def first_choice(self) -> np.ndarray:
        """The tokens between which the LLM first has to choose."""
        return next(tokens for tokens in map(np.unique, self.tokens.T) if len(tokens) > 1)

    def token_log_probs(self, logits: Tensor) -> Tensor:
        """(rows, nodes, vocabulary) -> (rows, answers, depth), over the whole vocabulary, and 0 at the padding."""
        nodes, tokens = send(self.nodes, logits.device), send(self.tokens, logits.device)
        normalizers = torch.stack([row.logsumexp(-1) for row in logits])  # a row at a time stays in cache
        return (logits[:, nodes, tokens] - normalizers[:, nodes]) * send(self.real, logits.device, bool)

    def greedy(self, token_log_probs: Tensor) -> Tensor:
        """The answer that is reached by always taking the likeliest allowed token."""
        alive = torch.ones_like(token_log_probs[..., 0], dtype=torch.bool)
        for step in token_log_probs.unbind(-1):
            step = step.masked_fill(~alive, -torch.inf)
            alive = step == step.amax(-1, keepdim=True)
        return alive.int().argmax(-1)

    def continuations(self, prefix: Sequence[int]) -> list[int]:
        """The tokens that may follow `prefix`; none once it is a whole answer."""
        size = len(prefix)
        return sorted({a[size] for a in self.sequences if len(a) > size and list(a[:size]) == list(prefix)})
