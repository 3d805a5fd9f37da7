"""Keeping what a frozen text encoder makes of each text, so that it is read once and not in every epoch."""

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mvfa.progress import ProgressBar
from mvfa.sequences import batches

Tokens = tuple[int, ...]
# It takes token ids and their mask, each (rows, length), and gives the states, (rows, length, width).
Encode = Callable[[Tensor, Tensor], Tensor]

BATCH_SIZE = 64


class TextStates:
    """The last hidden states of texts, by their tokens. They are kept in the host's memory."""

    def __init__(self) -> None:
        self.kept: dict[Tokens, Tensor] = {}
        self.origin: Hashable = None

    @property
    def nbytes(self) -> int:
        return sum(states.nbytes for states in self.kept.values())

    def belong_to(self, origin: Hashable) -> None:
        """Forget all states unless they came from the encoder that `origin` stands for."""
        if origin != self.origin:
            self.kept, self.origin = {}, origin

    def keep(self, texts: Iterable[Tokens], encode: Encode, max_tokens: float, progress: bool) -> None:
        """Read and keep the texts that are not kept yet, the shortest first, up to `max_tokens` in all."""
        missing = sorted(self._missing(texts), key=len)
        room = max_tokens - sum(map(len, self.kept))
        fitting = missing[: np.searchsorted(np.cumsum([len(text) for text in missing]), room, "right")]
        with ProgressBar(desc="Reading the text", total=len(fitting), unit="row", delay=2, disable=not progress) as bar:
            for batch in batches(fitting, BATCH_SIZE):
                self.kept |= {text: states.to("cpu", copy=True) for text, states in _read(batch, encode).items()}
                bar.update(len(batch))

    def get(self, input_ids: Tensor, mask: Tensor, encode: Encode, width: int) -> Tensor:
        """Return a batch's states, (rows, length, width). Texts that are not kept are read now, each of them once."""
        texts = [tuple(ids[:length]) for ids, length in zip(input_ids.tolist(), mask.sum(1).tolist(), strict=True)]
        missing = self._missing(texts)
        new = _read(missing, encode) if missing else {}
        states = torch.zeros(*mask.shape, width, device=mask.device)
        for row, text in enumerate(texts):
            if text:
                states[row, : len(text)] = new[text] if text in new else self.kept[text]
        return states

    def _missing(self, texts: Iterable[Tokens]) -> list[Tokens]:
        return [text for text in dict.fromkeys(texts) if text and text not in self.kept]


@torch.no_grad()
def _read(texts: Sequence[Tokens], encode: Encode) -> dict[Tokens, Tensor]:
    """Return each text's states, (tokens, width)."""
    input_ids = pad_sequence([torch.tensor(text) for text in texts], batch_first=True)
    mask = torch.arange(input_ids.shape[1]) < torch.tensor([len(text) for text in texts])[:, None]
    return {text: states[: len(text)] for text, states in zip(texts, encode(input_ids, mask), strict=True)}
