"""The order of training rows, and the modalities hidden from them.

Both follow from the seed, the epoch and the row alone, so they are the same after a resume and over any number of
processes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.utils.data import Dataset, Sampler
from transformers.trainer_pt_utils import get_length_grouped_indices

from mvfa.models.processing import Example


class RowSampler(Sampler[tuple[int, int]]):
    """Shuffles the training rows anew in each epoch, and yields (epoch, row).

    Args:
        examples: Those of one `batch_group` stay together, so that a batch shares what they have in common.
        lengths: If given, rows of similar length make up each batch instead, so that little of it is padding.
        batch_size: The rows of one optimizer step, over all processes.
    """

    def __init__(self, examples: Sequence[Example], seed: int, lengths: list[int] | None, batch_size: int) -> None:
        groups = defaultdict(list)
        for row, example in enumerate(examples):
            groups[example.bundle].append(row)
        self.groups, self.rows, self.lengths, self.batch_size = (
            list(groups.values()),
            len(examples),
            lengths,
            batch_size,
        )
        self.seed, self.epoch = seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.rows

    def __iter__(self) -> Iterator[tuple[int, int]]:
        random = np.random.default_rng((self.seed, self.epoch))
        if self.lengths is None:
            order = [row for group in random.permutation(len(self.groups)) for row in self.groups[group]]
        else:
            generator = torch.Generator().manual_seed(int(random.integers(2**31)))
            order = get_length_grouped_indices(self.lengths, self.batch_size, generator=generator)
        return iter([(self.epoch, row) for row in order])


class TrainingRows(Dataset[Example]):
    """Hides each modality of a row with the chance `modality_dropout`, but never all of them."""

    def __init__(self, examples: Sequence[Example], modality_dropout: float, seed: int) -> None:
        self.examples, self.modality_dropout, self.seed = examples, modality_dropout, seed

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, key: tuple[int, int]) -> Example:
        _, position = key
        example = replace(self.examples[position], position=position)
        present = example.modalities
        draws = np.random.default_rng((self.seed, *key, 1)).random(len(present))
        hidden = [name for name, draw in zip(present, draws, strict=True) if draw < self.modality_dropout]
        return example.without(hidden) if 0 < len(hidden) < len(present) else example
