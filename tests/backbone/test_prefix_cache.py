"""What was read is kept, shared and resumed, and never changes a result."""

import errno
from pathlib import Path

import pytest
import tiny
import torch
import transformers
from huggingface_hub import constants

import mvfa
from mvfa.backbone import prefix_cache, reading
from mvfa.backbone.reading import Reader
from mvfa.backbone.state_files import StateFiles
from mvfa.cache import STATES
from mvfa.processes import Processes

ROWS = tiny.make_rows(80)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """An empty cache, in which these rows make several shards."""
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(prefix_cache, "SHARD_TOKENS", 1)
    monkeypatch.setattr(reading, "pass_tokens", lambda device: 300)


@pytest.fixture
def read(monkeypatch):
    """The blocks with text that have been read, in order."""
    blocks, original = [], Reader.read

    def record(self, batch, instruction):
        blocks.extend(block for block in batch if any(block.turns) and len(block.instruction) > 2)
        return original(self, batch, instruction)

    monkeypatch.setattr(Reader, "read", record)
    return blocks


def prepared(model, processor, rows=ROWS, **options):
    model.prepare(processor.encode(rows), **options)
    return model(**processor(rows)).logits


def shards():
    return sorted(STATES.folder.glob("*.safetensors"))


@pytest.mark.parametrize("entry_depth", [0, 0.75])
def test_training_reads_each_block_once(build, tmp_path, read, entry_depth):
    model, processor = build(ROWS, entry_depth=entry_depth)
    args = mvfa.MVFATrainingArguments(tmp_path, num_train_epochs=3, per_device_train_batch_size=8)
    trainer = mvfa.MVFATrainer(model, args, ROWS[:32], ROWS[32:48], processing_class=processor)
    trainer.train()
    assert len(read) == len({example.text.block for example in trainer.examples + trainer.eval_dataset})


def test_prediction_writes_nothing_and_a_second_run_reads_nothing(build, read):
    model, processor = build(ROWS)
    expected = model(**processor(ROWS)).logits
    assert not STATES.folder.exists()
    torch.testing.assert_close(prepared(*build(ROWS)), expected, atol=1e-4, rtol=0)
    read.clear()
    model, processor = build(ROWS)
    torch.testing.assert_close(prepared(model, processor, ROWS[40:]), expected[40:], atol=1e-4, rtol=0)
    assert read == [] and model.engine.prefixes.kept.nbytes == 0


def test_a_read_of_more_layers_serves_fewer_but_not_the_reverse(build, read):
    prepared(*build(ROWS[:8], text_layers=[0.6]), ROWS[:8])
    read.clear()
    prepared(*build(ROWS, text_layers=[0.3, 0.6]))
    assert len(read) == 20
    prepared(*build(ROWS, text_layers=[0.3], entry_depth=0.3))
    assert len(read) == 20


def test_other_weights_or_another_precision_are_read_afresh(backbone, read):
    config = mvfa.MVFAConfig.from_data(ROWS, backbone(), hidden_size=32)
    processor, counts = mvfa.MVFAProcessor(config), []
    for dtype, factor in (("float32", 1), ("float32", 1), ("bfloat16", 1), ("float32", 2)):
        llm = transformers.AutoModelForCausalLM.from_pretrained(backbone(), dtype=dtype)
        llm.model.layers[1].mlp.up_proj.weight.data[5, 7] *= factor
        read.clear()
        prepared(mvfa.MVFAModel(config, llm), processor)
        counts.append(len(read))
    assert counts == [20, 0, 20, 20]


def test_a_read_that_was_killed_resumes(build, read, monkeypatch):
    write = StateFiles.write

    def write_until_killed(self, readings):
        if len(shards()) == 2:
            raise KeyboardInterrupt
        write(self, readings)
        written.extend(readings)

    written = []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StateFiles, "write", write_until_killed)
        prepared(*build(ROWS))
    read.clear()
    prepared(*build(ROWS))
    assert written and not set(read) & set(written) and len(read) + len(written) == 20


def test_damaged_or_removed_shards_are_read_again(build, read):
    model, processor = build(ROWS)
    expected = prepared(model, processor)
    removed, damaged, *_ = shards()
    removed.unlink()
    damaged.write_bytes(damaged.read_bytes()[:-100])
    model(**processor(ROWS[:1]))
    torch.testing.assert_close(model(**processor(ROWS)).logits, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(prepared(*build(ROWS)), expected, atol=1e-4, rtol=0)
    read.clear()
    prepared(*build(ROWS))
    assert read == []


@pytest.mark.parametrize("fault", ["full", "unwritable"])
def test_without_a_usable_disk_the_states_are_kept_in_memory(build, read, monkeypatch, caplog, fault):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full":
        monkeypatch.setattr(Path, "write_bytes", fail)
    else:
        Path(constants.HF_ASSETS_CACHE).write_text("A file is in the folder's way.")
    model, processor = build(ROWS)
    model.prepare(processor.encode(ROWS))
    read.clear()
    assert model(**processor(ROWS)).logits.isfinite().all()
    assert read == [] and "cannot be kept on disk" in caplog.text


def test_processes_divide_the_read(build, read, monkeypatch):
    """The second process does its share while the first waits at the barrier after its own."""
    models = [build(ROWS) for _ in range(2)]
    examples, shares = models[0][1].encode(ROWS), []

    def share(self, items):
        shares.append(list(items))
        return shares[0][self.index :: 2]

    def wait(self):
        if self.index == 0 and read:
            counts.append(len(read))
            models[1][0].prepare(examples, processes=Processes(2, 1))

    counts = []
    monkeypatch.setattr(Processes, "share", share)
    monkeypatch.setattr(Processes, "wait", wait)
    models[0][0].prepare(examples, processes=Processes(2, 0))
    assert 6 <= counts[0] <= 14 and len(read) == len(set(read)) == 20


def test_only_the_current_batchs_shards_are_mapped(build):
    maps = Path("/proc/self/maps")
    if not maps.exists():
        pytest.skip("needs Linux")
    model, processor = build(ROWS)
    model.prepare(processor.encode(ROWS))
    for start in range(0, len(ROWS), 4):
        model(**processor(ROWS[start : start + 4]))
    mapped = [path for path in shards() if str(path) in maps.read_text()]
    assert len(mapped) == 1 < len(shards())


def test_kept_keys_and_values_stay_within_the_budget_and_change_nothing(build):
    model, processor = build(ROWS, entry_depth=0)
    expected, prefixes = model(**processor(ROWS)).logits, model.engine.prefixes
    prepared(model, processor)
    whole = prefixes.kept.nbytes
    prefixes.clear()
    torch.testing.assert_close(prepared(model, processor, budget=whole / 2), expected, atol=1e-4, rtol=0)
    assert whole / 4 < prefixes.kept.nbytes <= whole / 2
    assert not STATES.folder.exists()


def test_a_pass_holds_a_bounded_number_of_keys_and_values(build, monkeypatch):
    model, processor = build(ROWS)
    blocks, reader = list({example.text.block for example in processor.encode(ROWS)}), model.engine.prefixes.reader
    instruction = reader.read_instruction(blocks[0])
    monkeypatch.setattr(reading, "pass_tokens", lambda device: 8192)
    assert len(list(reader.passes(blocks, instruction))) == 1
    monkeypatch.setattr(reading, "PASS_BYTES", 8 * instruction.past.nbytes)
    for batch in reader.passes(blocks, instruction):
        assert sum(len(block.instruction) + block.size for block in batch) <= 8 * len(instruction.past)
