"""`center_by` subtracts each person's own baseline from the streams."""

import numpy as np
import pytest
import tiny

import mvfa
from mvfa.tasks import infer_task
from mvfa.training.finetuning import inherited_settings
from mvfa.utterance import Utterance


def person(group, level, rows, speaker=""):
    """Rows whose frames lie by turns one above and one below the person's own level."""
    return [
        Utterance(
            f"{group}{speaker}{row}",
            label=["up", "down"][row % 2],
            group=group,
            speaker=speaker,
            streams={"audio": np.full((1 + row % 3, 2), level + (-1.0) ** row, np.float32)},
        )
        for row in range(rows)
    ]


def encode(rows, center_by="group"):
    config = mvfa.EMTDSConfig.from_data([*person("a", 4, 4), *person("b", 6, 4)], center_by=center_by)
    return mvfa.EMTDSProcessor(config).encode(rows)


def levels(examples):
    return [float(example.streams["audio"].mean()) for example in examples]


def test_a_person_moves_towards_the_training_mean_and_further_with_more_rows():
    examples = encode([*person("few", 15, 2), *person("many", 15, 100)])
    # The training mean is 5, so both baselines are 10. One other row counts for a third, and 99 for 99 of 101.
    assert levels(examples[:2]) == pytest.approx([16 - 10 / 3, 14 - 10 / 3])
    assert levels(examples[2:4]) == pytest.approx([16 - 990 / 101, 14 - 990 / 101])
    assert {example.notes for example in examples} == {("centered by group",)}


def test_nothing_moves_by_default():
    examples = encode(person("new", 15, 4), center_by=None)
    assert levels(examples) == [16, 14, 16, 14]
    assert examples[0].notes == ()


def test_rows_without_a_baseline_stay_and_say_so():
    examples = encode([*person("alone", 15, 1), *person("", 15, 2)])
    assert levels(examples) == [16, 16, 14]
    assert examples[0].notes == ("not centered: the only row of its group",)
    assert examples[1].notes == ("not centered: no group",)


def test_speakers_of_one_name_in_two_groups_are_two_people():
    examples = encode([*person("one", 8, 2, "Speaker 1"), *person("two", 2, 2, "Speaker 1")], center_by="speaker")
    assert levels(examples) == pytest.approx([8, 6, 4, 2])


def test_missing_values_stay_missing_and_spoil_no_baseline():
    rows = person("new", 8, 2)
    rows[1].streams["audio"][0, 0] = np.nan
    first, second = (example.streams["audio"] for example in encode(rows))
    np.testing.assert_allclose(first, [[8, 8]])
    np.testing.assert_allclose(second, [[np.nan, 6], [6, 6]])


def test_data_that_names_nobody_is_refused():
    with pytest.raises(ValueError, match="no row has a speaker"):
        encode(person("new", 15, 4), center_by="speaker")


@pytest.mark.parametrize(("given", "mean"), [({"center_by": "group"}, 5), ({}, 15)])
def test_fine_tuning_keeps_the_old_mean_only_if_it_centers(given, mean):
    source, rows = mvfa.EMTDSConfig.from_data(person("a", 5, 4)), person("b", 15, 4)
    inherited = inherited_settings(source, infer_task(rows), given)
    backbone = {name: inherited.pop(name) for name in ("backbone", "backbone_revision")}
    config = mvfa.EMTDSConfig.from_data(rows, defaults=inherited, **backbone, **given)
    assert config.stream_means == {"audio": [mean, mean]}


@pytest.mark.parametrize("model_type", ["mvfa", "almt", "emtds"])
def test_a_centered_model_answers_alike_for_a_person_with_another_baseline(model_type, backbone, tmp_path):
    rows = [row | {"group": "one"} for row in tiny.make_rows(300)]
    classes = mvfa.models.registry.MODEL_TYPES[model_type]
    llm = backbone("llama" if model_type == "mvfa" else "bert")
    config = classes.config.from_data(rows, llm, hidden_size=32, center_by="group")
    classes.model(config).save_pretrained(tmp_path)
    model, processor = classes.model.from_pretrained(tmp_path), classes.processor.from_pretrained(tmp_path)

    def change_of_logits():
        shifted = [row | {"audio": row["audio"] + 3} for row in rows]
        before, after = (mvfa.predict(model, processor, each).arrays["logits"] for each in (rows, shifted))
        return np.abs(after - before).mean()

    centered = change_of_logits()
    processor.config.center_by = None
    assert centered < change_of_logits() / 10
