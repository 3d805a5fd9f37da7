import pytest
import tiny
import torch

import mvfa

ROWS = tiny.make_rows(12)
ROWS[3] |= {"text": ""}


@pytest.fixture
def config(backbone):
    return mvfa.LMFConfig.from_data(ROWS, backbone("bert"), encoder_lr_scale=0, hidden_size=8)


def count_reads(model):
    """Return a list that gets the number of rows of each pass through the text encoder."""
    reads = []
    model.encoder.register_forward_hook(lambda _, __, output: reads.append(len(output[0])))
    return reads


def test_a_frozen_encoder_reads_each_text_once_in_all_epochs_and_runs(config, tmp_path):
    shared, reads = {}, []
    for seed in (0, 1):
        model = mvfa.LMFModel.for_run(config, shared, seed)
        reads.append(count_reads(model))
        args = mvfa.MVFATrainingArguments(tmp_path / str(seed), num_train_epochs=2, disable_tqdm=True)
        mvfa.MVFATrainer(model, args, ROWS[:8], ROWS[8:]).train()
    assert reads == [[len(ROWS) - 1], []]


@pytest.mark.parametrize("budget", [0, 4000, None])
def test_kept_states_stay_within_the_budget_and_are_the_encoders_own(config, budget):
    model, processor = mvfa.LMFModel(config, dtype="float32").train(), mvfa.LMFProcessor(config)
    model.prepare(processor.encode(ROWS), budget)
    assert budget is None or budget / 2 <= model.text_states.nbytes <= budget
    batch = processor(ROWS)
    text = model.encode(batch["streams"], batch["stream_masks"], batch["input_ids"], batch["attention_mask"])["text"]
    expected = model.encoder.eval()(batch["input_ids"], batch["attention_mask"])[0]
    torch.testing.assert_close(text.values[text.mask], expected[text.mask])


def test_states_of_other_weights_are_forgotten(config):
    processor = mvfa.LMFProcessor(config)
    model, other = (mvfa.LMFModel(config, dtype="float32").eval() for _ in range(2))
    other.encoder.embeddings.word_embeddings.weight.normal_()
    model.prepare(processor.encode(ROWS))
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close(model(**processor(ROWS)).logits, other(**processor(ROWS)).logits)
