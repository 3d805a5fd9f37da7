"""The allowed answers as a tree of tokens, so that one pass scores them all."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mvfa.backbone.prompts import Ids
from mvfa.backbone.transfer import send


class Answers:
    """A finite set of token sequences, none of which is the start of another.

    A node is a place where the LLM predicts a token. Node 0 is the end of the prompt, and every other node is a
    branch: an unfinished answer, whose last token is appended to the prompt. Answers of one token have no branches.

    Attributes:
        tokens: (answers, depth), padded on the right.
        real: (answers, depth), false at the padding.
        nodes: (answers, depth), the node that predicts each token.
        vocabulary: The different tokens of all answers, in ascending order.
        branch_tokens: (branches,), the last token of each branch.
        branch_visible: (branches, branches), true where the second lies on the path to the first.
    """

    def __init__(self, answers: Sequence[Ids]) -> None:
        self.sequences = list(answers)
        starts = sorted({answer[:length] for answer in answers for length in range(len(answer))})
        if not all(answers) or len(set(answers)) < len(answers) or set(starts) & set(answers):
            raise ValueError("The backbone's tokenizer cannot tell the answers apart. Choose another backbone.")
        node_of = {start: node for node, start in enumerate(starts)}
        lengths = np.array([len(answer) for answer in answers])
        self.depth = int(lengths.max())
        self.real = np.arange(self.depth) < lengths[:, None]
        self.tokens = np.zeros(self.real.shape, dtype=np.int64)
        self.tokens[self.real] = [token for answer in answers for token in answer]
        self.nodes = np.zeros(self.real.shape, dtype=np.int64)
        self.nodes[self.real] = [node_of[answer[:length]] for answer in answers for length in range(len(answer))]
        self.vocabulary = np.unique(self.tokens[self.real])

        branches = starts[1:]
        self.branch_tokens = np.array([branch[-1] for branch in branches], dtype=np.int64)
        on_path = [[branch[: len(other)] == other for other in branches] for branch in branches]
        self.branch_visible = np.array(on_path, dtype=bool).reshape(len(branches), len(branches))

    @property
    def first_choice(self) -> np.ndarray:
        """The tokens between which the LLM first has to choose."""
        return next(tokens for tokens in map(np.unique, self.tokens.T) if len(tokens) > 1)

    def token_log_probs(self, logits: Tensor, answers_only: bool = False) -> Tensor:
        """Turn each node's logits into the log-probability of each token of each answer.

        Args:
            logits: (rows, nodes, tokens), over the LLM's whole vocabulary, or with `answers_only` over `vocabulary`.

        Returns:
            (rows, answers, depth), which is 0 at the padding.
        """
        columns = np.searchsorted(self.vocabulary, self.tokens) if answers_only else self.tokens
        places = send((self.nodes * logits.shape[-1] + columns).ravel(), logits.device)
        log_probs = logits.log_softmax(-1).flatten(1).index_select(1, places)
        return log_probs.view(-1, *self.real.shape) * send(self.real, logits.device, bool)

    def greedy(self, token_log_probs: Tensor) -> Tensor:
        """Return for each row the index of the answer that is reached by always taking the likeliest allowed token."""
        possible = torch.ones_like(token_log_probs[..., 0], dtype=torch.bool)
        for step in token_log_probs.unbind(-1):
            step = step.masked_fill(~possible, -torch.inf)
            possible = step == step.amax(-1, keepdim=True)
        return possible.int().argmax(-1)

    def continuations(self, start: Sequence[int]) -> list[int]:
        """Return the tokens that may follow `start`. There are none once it is a whole answer."""
        size = len(start)
        longer = [answer for answer in self.sequences if len(answer) > size and answer[:size] == tuple(start)]
        return sorted({answer[size] for answer in longer})
