"""Hidden states on disk, where runs and processes share them.

A shard is a safetensors file with the states of some blocks, one tensor for each layer, and the blocks' digests.
Its name starts with a digest of the backbone, its precision and the instruction, by which a run finds its shards.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import align_module_device
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from transformers import PreTrainedModel

from mvfa.backbone.prompts import Block, Ids
from mvfa.backbone.reading import Reading
from mvfa.cache import STATES

# Raise this when the same blocks would give other states, so that old shards are no longer found.
VERSION = 1
SUFFIX = ".safetensors"


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:16]


def block_digest(block: Block) -> bytes:
    """Return 16 bytes that name a block's content."""
    return _digest(block.instruction, block.turns, block.cue)


def backbone_digest(backbone: PreTrainedModel) -> str:
    """Name all that a backbone's hidden states depend on: its config, its precision, and its commit or weights."""
    commit = getattr(backbone, "pinned_commit", None)
    digest = hashlib.sha256(f"{VERSION} {commit} {backbone.dtype} {backbone.config.to_json_string()}".encode())
    for name, module in backbone.named_modules():
        if "lora_" in name:
            continue
        # Buffers count even with a commit, since casting a model rounds its rotary frequencies.
        tensors = list(module.buffers(recurse=False))
        if commit is None:
            with align_module_device(module):
                tensors += [parameter.data for parameter in module.parameters(recurse=False)]
        for tensor in tensors:
            digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


class StateFiles:
    """The shards of one backbone that hold the wanted layers. It raises `OSError` if the cache cannot be used.

    A file is memory-mapped only while a batch's states are in use, so its pages never add up in the process's memory.
    """

    def __init__(self, backbone: PreTrainedModel, layers: Sequence[int]) -> None:
        self.layers = tuple(layers)
        self._backbone_digest = backbone_digest(backbone)
        self._lease = STATES.lease()
        self._seen: set[Path] = set()
        self._places: dict[bytes, tuple[Path, int]] = {}
        self._found: dict[Block, tuple[Path, int]] = {}

    def missing(self, blocks: Sequence[Block]) -> list[Block]:
        """Look for new shards, hold those with any of `blocks`, and return the blocks that no shard has."""
        for instruction in {block.instruction for block in blocks}:
            for path in sorted(set(self._lease.folder.glob(f"{self._stem(instruction)}*{SUFFIX}")) - self._seen):
                self._index(path)
        places = {block: self._places.get(block_digest(block)) for block in blocks if block not in self._found}
        found = {block: place for block, place in places.items() if place is not None}
        self._found |= found
        if found:
            self._lease.paths({path.stem for path, _ in found.values()}, SUFFIX)
        return [block for block in blocks if block not in self._found]

    def load(self, blocks: Iterable[Block]) -> dict[Block, Reading]:
        """Return the states of those blocks that `missing` found, as views of the mapped files."""
        by_path = defaultdict(list)
        for block in blocks:
            if block in self._found:
                path, start = self._found[block]
                by_path[path].append((block, start))
        readings: dict[Block, Reading] = {}
        for path, members in by_path.items():
            # If the file has been removed by hand, its blocks are simply read again.
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as shard:
                whole = Reading({layer: shard.get_tensor(f"layer.{layer}") for layer in self.layers})
                readings |= {block: whole[start : start + block.size] for block, start in members}
        return readings

    def write(self, readings: Mapping[Block, Reading]) -> None:
        """Write blocks that have the same instruction as one shard, which appears whole or not at all."""
        digests = b"".join(map(block_digest, readings))
        tensors = {
            "digests": torch.from_numpy(np.frombuffer(digests, np.uint8).reshape(len(readings), -1).copy()),
            "sizes": torch.tensor([block.size for block in readings]),
        }
        for layer in self.layers:
            tensors[f"layer.{layer}"] = torch.cat([each.states[layer] for each in readings.values()]).cpu()
        key = self._stem(next(iter(readings)).instruction) + _digest(digests, self.layers).hex()
        with self._lease.writing(key, SUFFIX) as scratch:
            scratch.write_bytes(save(tensors))
        # A damaged file of the same name may have been passed over before.
        self._seen.discard(self._lease.folder / f"{key}{SUFFIX}")

    def trim(self) -> None:
        """Bring the cache back within its size cap, at the cost of shards that no running job uses."""
        self._lease.trim()

    def _stem(self, instruction: Ids) -> str:
        return _digest(self._backbone_digest, instruction).hex()

    def _index(self, path: Path) -> None:
        self._seen.add(path)
        with suppress(OSError, SafetensorError), safe_open(path, "pt") as shard:
            if {f"layer.{layer}" for layer in self.layers} <= set(shard.keys()):
                sizes = shard.get_tensor("sizes").numpy()
                starts = (sizes.cumsum() - sizes).tolist()
                for digest, start in zip(shard.get_tensor("digests").numpy(), starts, strict=True):
                    self._places.setdefault(digest.tobytes(), (path, start))
