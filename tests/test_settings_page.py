"""docs/settings.md is made from the fields that the commands take. `make settings` writes it again."""

from collections import defaultdict
from pathlib import Path

from mvfa.data.options import ReadOptions
from mvfa.media.recipe import FeatureRecipe
from mvfa.models.registry import MODEL_TYPES
from mvfa.options import options_of
from mvfa.placement import PlacementOptions
from mvfa.training.arguments import MVFATrainingArguments
from mvfa.training.settings import RunOptions
from mvfa.training.study_plan import StudyOptions
from mvfa_cli.parsing import choices_of, shown_default

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
BUILT_IN = ("mvfa", "almt", "emtds", "tfn", "lmf", "mult", "misa", "self_mm")
TASKS = ("classes", "labels", "scores", "affect")
INTRODUCTION = """# Settings

These are the flags of `mvfa train` and `mvfa study`, and the keywords of `mvfa.train` and `mvfa.study`. A flag
overrides a [recipe](reproducing.md#recipes), which overrides a model that is fine-tuned, which overrides the default.
A setting that is misspelt, belongs to another model, or would have no effect is an error.

A list is typed with spaces, as in `--views max mean`. A switch is turned off by `--no_use_enqf` or `--use_enqf false`.
`--data` may be a plain argument. The flags `--epochs`, `--lr`, `--batch_size` and `--output` are short for
`--num_train_epochs`, `--learning_rate`, `--per_device_train_batch_size` and `--output_dir`.
Where the default is *from the data*, a run logs the value that it chose, and `run.json` stores it.
Where none is shown, the meaning gives it. The [glossary](glossary.md) explains terms such as entry, tail and stream.

`make settings` writes this page from the code, and a test keeps the two alike."""


def row(option):
    # Other tests register models and tasks of their own.
    choices = {"model_type": BUILT_IN, "task": TASKS}.get(option.name) or choices_of(option)
    meaning = option.metadata["help"] + (f" Choices: {', '.join(choices)}." if choices else "")
    default = f"`{shown_default(option)}`" if shown_default(option) else ""
    default = "from the data" if option.metadata.get("from_data") else default
    meaning = meaning.replace("|", r"\|").replace("*", r"\*")
    return f"| `--{option.name}` | {default} | {meaning} |"


def section(title, rows, words=""):
    table = "\n".join(["| Flag | Default | Meaning |", "|---|---|---|", *rows])
    return "\n\n".join(filter(None, [f"## {title}", words, table]))


def model_sections():
    """An option stands once, under all the models that have it alike."""
    models_by_row, rows_by_models = defaultdict(list), defaultdict(list)
    for name in BUILT_IN:
        for option in MODEL_TYPES[name].config.options():
            models_by_row[row(option)].append(name)
    for line, models in models_by_row.items():
        rows_by_models[tuple(models)].append(line)
    return [
        section("Every model" if models == BUILT_IN else f"`--model_type {'`, `'.join(models)}`", sorted(lines))
        for models, lines in sorted(rows_by_models.items(), key=lambda item: -len(item[0]))
    ]


def page():
    reading = [each for each in options_of(ReadOptions) if each.name != "modalities"]
    # The default of the one argument that is left out depends on the machine.
    declared = MVFATrainingArguments.__annotations__.keys() - {"dataloader_pin_memory"}
    ours = [each for each in options_of(MVFATrainingArguments) if each.name in declared]
    sections = [
        section("The run", map(row, [*options_of(RunOptions), *options_of(PlacementOptions)])),
        section("Reading data", map(row, reading), "Every command that reads data takes these."),
        *model_sections(),
        section("Features from media", map(row, options_of(FeatureRecipe)), "`mvfa extract` takes these too."),
        section(
            "Training",
            map(row, ours),
            "These are new, or differ from transformers' `TrainingArguments`. Its other fields work too, among them "
            "`--output_dir`, `--seed`, `--max_steps` and `--push_to_hub`.",
        ),
        section("Studies", map(row, options_of(StudyOptions))),
    ]
    return "\n\n".join([INTRODUCTION, *sections]) + "\n"


def test_the_page_of_settings_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == page(), "Run `make settings`."


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
