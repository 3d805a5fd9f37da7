"""The order of training rows, and the modalities hidden from them.

Both follow from the seed, the epoch and the row alone, so they are the same after a resume and over any number of
processes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from torch.utils.data import Dataset, Sampler

from mvfa.models.processing import Example


class BundleSampler(Sampler[tuple[int, int]]):
    """Shuffles bundles and keeps each together, so that a batch needs few preambles. Yields (epoch, row)."""

    def __init__(self, examples: Sequence[Example], seed: int) -> None:
        bundles = defaultdict(list)
        for index, example in enumerate(examples):
            bundles[example.bundle].append(index)
        self.bundles, self.rows, self.seed, self.epoch = list(bundles.values()), len(examples), seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.rows

    def __iter__(self) -> Iterator[tuple[int, int]]:
        order = np.random.default_rng((self.seed, self.epoch)).permutation(len(self.bundles))
        return iter([(self.epoch, index) for bundle in order for index in self.bundles[bundle]])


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
