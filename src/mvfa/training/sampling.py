"""The order of training rows, and the modalities hidden from them.

Both follow from the seed, the epoch and the row alone, so they are the same after a resume and over any number of
processes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler
from transformers import TrainingArguments
from transformers.trainer_pt_utils import get_length_grouped_indices

from mvfa.models.processing import Example


class Draw(NamedTuple):
    """One training row in one epoch.

    Attributes:
        weight: How much it counts in its batch. It is 1, except in the last step of an epoch over several processes.
    """

    epoch: int
    row: int
    weight: float = 1.0


class RowSampler(Sampler[Draw]):
    """Shuffles the training rows anew in each epoch.

    Args:
        examples: Those of one `batch_group` stay together, so that a batch shares what they have in common.
        lengths: If given, rows of similar length make up each batch instead, so that little of it is padding.
        args: They give the size of a batch and the number of processes.
    """

    def __init__(
        self, examples: Sequence[Example], seed: int, lengths: list[int] | None, args: TrainingArguments
    ) -> None:
        groups = defaultdict(list)
        for row, example in enumerate(examples):
            groups[example.batch_group].append(row)
        self.groups, self.rows, self.lengths = list(groups.values()), len(examples), lengths
        self.seed, self.epoch = seed, 0
        self.batch_rows = args.train_batch_size * args.world_size
        self.step_rows = self.batch_rows * args.gradient_accumulation_steps
        # Every process needs a batch in the last step. Accelerate would fill those with rows that then count twice.
        self.fillers = -self.rows % self.batch_rows if args.world_size > 1 else 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.rows + self.fillers

    def __iter__(self) -> Iterator[Draw]:
        order, last_rows = self._order(), self.batch_rows - self.fillers
        yield from (Draw(self.epoch, row) for row in order[:-last_rows])
        yield from (Draw(self.epoch, row, self.batch_rows / last_rows) for row in order[-last_rows:])
        yield from [Draw(self.epoch, order[0], weight=0.0)] * self.fillers

    def _order(self) -> list[int]:
        random = np.random.default_rng((self.seed, self.epoch))
        if self.lengths is None:
            return [row for group in random.permutation(len(self.groups)) for row in self.groups[group]]
        generator = torch.Generator().manual_seed(int(random.integers(2**31)))
        return get_length_grouped_indices(self.lengths, self.step_rows, generator=generator)


class TrainingRows(Dataset[tuple[Example, Draw]]):
    """Hides each modality of a row with the chance `modality_dropout`, but never all of them."""

    def __init__(self, examples: Sequence[Example], modality_dropout: float, seed: int) -> None:
        self.examples, self.modality_dropout, self.seed = examples, modality_dropout, seed
        self.most_modalities = max(len(example.modalities) for example in examples)
        self._chances: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, draw: Draw) -> tuple[Example, Draw]:
        example = self.examples[draw.row]
        present = example.modalities
        if draw.epoch not in self._chances:
            random = np.random.default_rng((self.seed, draw.epoch, 1))
            self._chances = {draw.epoch: random.random((len(self.examples), self.most_modalities))}
        chances = self._chances[draw.epoch][draw.row, : len(present)].tolist()
        hidden = [name for name, chance in zip(present, chances, strict=True) if chance < self.modality_dropout]
        return example.without(hidden) if 0 < len(hidden) < len(present) else example, draw
