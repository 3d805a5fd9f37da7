"""What the columns of the table format mean: a `RawTable` goes in, and `Utterance`s come out."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mvfa.data.column_names import record_columns
from mvfa.data.input_cells import row_cells
from mvfa.data.label_columns import read_label_columns
from mvfa.data.options import COLUMNS, NUMBER_COLUMNS, TEXT_COLUMNS, ReadOptions, split_name
from mvfa.data.raw_table import RawTable, as_text, is_missing
from mvfa.data.stream_columns import add_sound_of_videos, named_numbers, read_streams
from mvfa.data.turn_times import read_turn_columns, refuse_start_with_two_meanings, with_settled_order
from mvfa.data.typed_numbers import decimal_mark
from mvfa.utterance import Turn, Utterance, rows_from_fields


def rows_from_table(
    table: RawTable, streams: Mapping[str, list[str]], options: ReadOptions, **settled: Sequence[Any]
) -> list[Utterance]:
    """Build a table's rows, and note in its `usage` which columns they came from. No file is opened.

    Args:
        table: A table whose columns have our names.
        streams: The columns of each stream to read, from `find_streams`.
        settled: Fields of `Utterance` that are known already, each with one value for each row.
    """
    used = dict(streams)
    fields: dict[str, Sequence[Any]] = {name: table.texts(name) for name in TEXT_COLUMNS}
    numeric = [*NUMBER_COLUMNS, *named_numbers(streams)]
    if options.labels and "label" not in settled:
        labels, used["label"] = read_label_columns(table, options, streams, numeric)
        fields |= labels
    else:
        table.decimal = decimal_mark(table, numeric, options.decimal)

    fields["id"] = [text or str(number) for number, text in enumerate(fields["id"], 1)]
    fields["split"] = [split_name(text) for text in fields["split"]]
    if "dialogue" in table.columns:
        fields["dialogue"] = ["" if is_missing(text) else text for text in fields["dialogue"]]
    if "context" in table.columns:
        fields["context"] = [_context(table, row) for row in range(len(table))]

    stream_fields = read_streams(table, streams)
    if options.wants("audio") and not options.wants("video") and add_sound_of_videos(table, stream_fields):
        used["audio"] = [*used.get("audio", ()), "video"]
    fields |= vars(stream_fields)
    for name in ("media", "feature_names", "notes"):
        if name in settled:
            settled[name] = [_joined(*pair) for pair in zip(settled[name], fields[name], strict=True)]
    fields |= {"origin": table.origins, "cells": row_cells(table.input_columns, len(table)), **settled}
    fields |= read_turn_columns(table, options, has_media=any(fields["media"]), has_dialogues=any(fields["dialogue"]))
    record_columns(table, {name: [name] for name in COLUMNS if name in fields} | used, options)

    rows = rows_from_fields(fields)
    refuse_start_with_two_meanings(rows)
    return with_settled_order(rows) if "turn" in fields or "start" in fields else rows


def _joined(first: Any, second: Any) -> Any:
    return first | second if isinstance(first, dict) else first + second


def _context(table: RawTable, row: int) -> tuple[Turn, ...]:
    """Return the earlier turns in a cell, which holds one text, a list of turns, or such a list as JSON."""
    cell = table["context"][row]
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        # A text such as "[laughs] Sure." is no JSON, and stays one turn.
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if not isinstance(cell, list | tuple | np.ndarray):
        cell = [] if is_missing(cell) else [cell]
    turns = []
    for turn in cell:
        if isinstance(turn, str | int | float):
            turn = Turn(as_text(turn))
        elif isinstance(turn, Mapping) and "text" in turn:
            turn = Turn(as_text(turn["text"]), as_text(turn.get("speaker")))
        elif not isinstance(turn, Turn):
            raise ValueError(
                f"{table.place(row, 'context')}: a turn is a text, or a dict with 'text' and 'speaker'. If the column "
                "is your own, ignore it with --columns context="
            )
        turns.append(turn)
    return tuple(turns)
