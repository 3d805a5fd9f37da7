import pytest
import tiny
import transformers

import mvfa
from mvfa.data.rows import to_utterances
from mvfa.models.mvfa.answer_tokens import one_token_answers
from mvfa.tasks import infer_task
from mvfa.training.finetuning import inherited_settings

REAL_BACKBONE = "HuggingFaceTB/SmolLM2-135M"


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(REAL_BACKBONE)


def rows_of(*labels):
    return [{"text": f"line {index}", "label": label} for index, label in enumerate(labels)]


def test_a_class_answers_with_its_own_word_or_else_a_code_that_the_prompt_explains():
    labels = ["Joy", "passive-aggressive", "高兴", "3", "<repo_name>"]
    config = mvfa.MVFAConfig.from_data(rows_of(*labels), REAL_BACKBONE, labels=labels)
    processor = mvfa.MVFAProcessor(config)
    assert config.answers == [" joy", " A", " B", "3", " C"]
    assert [processor.tokenizer.decode(answer) for answer in processor.answers.sequences] == config.answers
    prompt = processor.tokenizer.decode(processor("Hi")["prompts"][0].prefix)
    assert "joy, A passive-aggressive, B 高兴, 3 3, C <repo_name>" in prompt


def test_words_that_collide_get_codes_and_a_second_choice_changes_nothing(tokenizer):
    answers = one_token_answers([" qqqqzz", " joy", " joy", " A", "joy"], tokenizer)
    assert answers == [" B", " joy", " C", " A", " D"]
    assert one_token_answers(answers, tokenizer) == answers


def test_a_thousand_classes_get_a_token_each(tokenizer):
    answers = one_token_answers([f" class {index}" for index in range(1000)], tokenizer)
    ids = tokenizer(answers, add_special_tokens=False)["input_ids"]
    assert {len(each) for each in ids} == {1} and len({each[0] for each in ids}) == 1000
    with pytest.raises(ValueError, match="vocabulary is too small for 1000 answers"):
        one_token_answers([f" class {index}" for index in range(1000)], tiny.make_tokenizer())


@pytest.mark.parametrize("language", ["en", "zh"])
def test_scores_answer_with_seven_tokens_in_order(backbone, language):
    for name in (REAL_BACKBONE, backbone()):
        processor = mvfa.MVFAProcessor(mvfa.MVFAConfig.from_data(rows_of(-2.5, 1), name, prompt_language=language))
        assert processor.batch_decode(tiny.torch.tensor(processor.answers.sequences)) == [-3, -2, -1, 0, 1, 2, 3]


def test_fine_tuning_keeps_each_known_classs_answer():
    source = mvfa.MVFAConfig.from_data(rows_of("joy", "no opinion", "not at ease"), REAL_BACKBONE)
    rows = to_utterances(rows_of("anger", "half asleep", "not at ease", "JOY"))
    tuned = mvfa.MVFAConfig.from_data(rows, **inherited_settings(source, infer_task(rows), {}))
    assert source.answers == [" joy", " A", " B"]
    assert dict(zip(tuned.labels, tuned.answers, strict=True)) == {
        "anger": " anger",
        "half asleep": " A",
        "JOY": " joy",
        "not at ease": " B",
    }
    assert tuned.entry_depth == source.entry_depth > 0
