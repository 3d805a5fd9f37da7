"""Why a row got its answer: what each modality says alone, and which words moved the answer most.

Both are found by predicting changed copies of the rows, so they work for every model and task.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import pandas as pd

from mvfa.models.modeling import AffectModel
from mvfa.models.processing import AffectProcessor, Example
from mvfa.prediction.loop import BATCH_SIZE, predict_examples, row_progress
from mvfa.prediction.predictions import Explanation, Predictions
from mvfa.processes import ALONE, Processes
from mvfa.sequences import batches
from mvfa.tasks.tables import family

SHOWN_WORDS = 5
# A longer text is tried in this many phrases, so that the cost grows with its length and not with its square.
MAX_PHRASES = 20
# Chinese and Japanese have no spaces, so there each character is a word. So is a run of ! and ?, which tells the mood.
_WORD = re.compile(r"[\u3040-\u9fff]|[!?！？]+|[^\s\u3040-\u9fff!?！？]+")
_PUNCTUATION = ' .,;:"“”()，。；：'

Scores = dict[str, float]


def explain(
    model: AffectModel,
    processor: AffectProcessor,
    predictions: Predictions,
    batch_size: int = BATCH_SIZE,
    processes: Processes = ALONE,
) -> Predictions:
    """Return the same predictions with an `explanation`, whose columns their table then has too.

    Example:
        >>> explained = explain(model, processor, mvfa.predict(model, processor, ["What a lovely day!"]))
        >>> explained.explanation.of_row(0)["words"][0]
        {'word': 'lovely', 'effect': 0.41}
    """
    opinions = modality_opinions(model, processor, predictions, batch_size, processes)
    predict = partial(predict_examples, model, processor, batch_size=batch_size, processes=processes, title=None)
    # A row's answer is its first entry: the class that was chosen, or the first score.
    answers = [next(iter(scores), None) for scores in _scores(predictions)]
    words = []
    with row_progress("Weighing words", len(answers), processes) as progress:
        for rows in batches(list(zip(predictions.examples, answers, strict=True)), batch_size):
            words += _weigh_words(predict, processor, rows)
            progress.update(len(rows))
    return replace(predictions, explanation=Explanation(opinions, words))


def modality_opinions(
    model: AffectModel,
    processor: AffectProcessor,
    predictions: Predictions,
    batch_size: int = BATCH_SIZE,
    processes: Processes = ALONE,
) -> dict[str, pd.DataFrame]:
    """Return by modality a table of its own `prediction` and any `confidence`, which are empty where a row lacks it.

    A model that forms such opinions itself, as EMT-DS does, gives those. Any other predicts from the modality alone.
    A model of one modality has none.
    """
    modalities = predictions.config.modalities or []
    if len(modalities) < 2:
        return {}
    table = predictions.table(input_columns=False)
    opinions, shown = {}, [*family(table, "prediction"), "confidence"]
    for name in modalities:
        if f"{name}_prediction" in table:
            own = table.filter([f"{name}_{part}" for part in shown])
            opinions[name] = own.set_axis([column.removeprefix(f"{name}_") for column in own], axis="columns")
            continue
        # The prediction of a row that has nothing else is that modality's already.
        has = [example.modalities for example in predictions.examples]
        own = table.filter(shown)[[each == [name] for each in has]]
        mixed = [row for row, each in enumerate(has) if name in each and len(each) > 1]
        if mixed:
            alone = [predictions.examples[row].without(set(modalities) - {name}) for row in mixed]
            title = f"Predicting from {name} alone"
            again = predict_examples(model, processor, alone, batch_size, processes=processes, title=title)
            own = pd.concat([own, again.table(input_columns=False).filter(shown).set_axis(mixed)])
        opinions[name] = own.reindex(table.index)
    return opinions


def _weigh_words(
    predict: Callable[[Sequence[Example]], Predictions],
    processor: AffectProcessor,
    rows: Sequence[tuple[Example, str | None]],
) -> list[list[tuple[str, float]]]:
    """Return for each row and its answer the words whose removal changes the answer's score most, with the change."""
    phrases = [
        _phrases(example.row.text, processor.config.max_text_tokens) if example.text is not None else []
        for example, _ in rows
    ]
    variants: list[tuple[Example, str]] = []
    for (example, _), spans in zip(rows, phrases, strict=True):
        text = example.row.text
        variants += [(example, text), *((example, text[:start] + text[end:]) for start, end in spans)]
    scores = iter(_scores(predict(_with_texts(processor, variants))))

    weighed = []
    for (example, answer), spans in zip(rows, phrases, strict=True):
        whole, *shortened = islice(scores, 1 + len(spans))
        effects = []
        for (start, end), without in zip(spans, shortened, strict=True):
            phrase = " ".join(example.row.text[start:end].split()).strip(_PUNCTUATION)
            # Without its only word, a row may have nothing left to predict from.
            if phrase and answer in whole and answer in without:
                effects.append((phrase, whole[answer] - without[answer]))
        weighed.append(sorted(effects, key=lambda effect: -abs(effect[1]))[:SHOWN_WORDS])
    return weighed


def _phrases(text: str, most_words: int) -> list[tuple[int, int]]:
    """Return where each word starts and ends, or in a long text each of a few runs of words."""
    words = list(islice(_WORD.finditer(text), most_words))
    return [(run[0].start(), run[-1].end()) for run in batches(words, math.ceil(len(words) / MAX_PHRASES))]


def _with_texts(processor: AffectProcessor, variants: Sequence[tuple[Example, str]]) -> list[Example]:
    """Give each example another text, and keep its streams.

    The earlier turns of its dialogue are left out, since the LLM would have to read them again for every word.
    """
    rows = [
        replace(example.row, text="" if example.text is None else text, dialogue="", context=(), streams={}, media={})
        for example, text in variants
    ]
    encoded = processor.encode(rows, labels=False)
    return [replace(new, streams=example.streams) for new, (example, _) in zip(encoded, variants, strict=True)]


def _scores(predictions: Predictions) -> list[Scores]:
    """Return each row's score for each label, best first. A row without a prediction has none."""
    rows = predictions.table(input_columns=False).to_dict("records")
    return [
        {entry["label"]: entry["score"] for entry in predictions.task.entries(row)} if is_valid else {}
        for row, is_valid in zip(rows, predictions.valid, strict=True)
    ]
