"""Scoring a dialogue while it goes on."""

from collections.abc import Iterable, Mapping
from threading import Lock
from typing import Any

from mvfa.models.inputs import as_row, check_column_names, items_of
from mvfa.models.transitions import LatestTurns
from mvfa.pipeline import MultimodalAffectPipeline
from mvfa.shared_batches import run_alone
from mvfa.utterance import Turn


class Conversation:
    """Labels a dialogue one turn at a time, as the pipeline would label all its turns at once.

    A turn costs only its own tokens, since what the LLM made of the earlier ones is kept. No more of those are kept
    than the model's `context_tokens`, however long the dialogue runs. Many conversations may share one pipeline.

    Args:
        options: Those of the pipeline, such as `top_k` or `details`.

    Attributes:
        context: The earlier turns that the next one may still depend on.

    Example:
        >>> chat = mvfa.Conversation(transformers.pipeline("multimodal-affect"), top_k=1)
        >>> chat.add("It broke again.", speaker="Bo")
        >>> chat.add({"role": "user", "content": "Oh, great."})
    """

    def __init__(self, pipeline: MultimodalAffectPipeline, **options: Any) -> None:
        self.pipeline, self._steps, self._lock = pipeline, pipeline.step_options(**options), Lock()
        if pipeline.centers(**self._steps[0]):
            raise ValueError(
                "A Conversation cannot use center_by, since a person's baseline needs their later turns too. "
                "Give center_by=None, or give the pipeline the whole dialogue."
            )
        self.reset()

    def reset(self) -> None:
        """Forget all turns, and start a new dialogue."""
        with self._lock:
            self.context: tuple[Turn, ...] = ()
            self._turns = 0
            self._speakers = LatestTurns()
            self._reading: Any = None

    def add(self, turn: str | Mapping[str, Any] | None = None, /, **columns: Any) -> Any:
        """Return the pipeline's result for the next turn. A turn that raises an error is not added.

        Args:
            turn: Its text, which is never taken for a path; or a row, a sound, or a message with `role` and `content`.
            columns: Further columns of its row, such as `speaker` or `audio`.
        """
        pipeline, (preprocess, forward, postprocess) = self.pipeline, self._steps
        config = pipeline.processor.config
        if turn is None and {"role", "content"} <= columns.keys():
            turn, columns = columns, {}
        check_column_names(columns.keys() - {"sampling_rate"}, config, "Conversation.add")
        with self._lock:
            number = self._turns + 1
            given = {"text": turn} if turn is None or isinstance(turn, str) else as_row(turn, config, number)
            if not isinstance(given, dict):
                raise ValueError(f"A turn is a text or a dict, not a {type(turn).__name__}. `extend` takes several.")
            if "context" in given or "context" in columns:
                raise ValueError("A Conversation keeps the context itself. Add the earlier turns to it instead.")
            row = {"id": number, **given, **columns, "context": self.context}
            [example] = pipeline.preprocess([row], **preprocess)
            if config.transition_prior:
                example = self._speakers.link(example)
            reading = run_alone(pipeline.model.read_turn, example)
            [result] = pipeline.postprocess(pipeline.forward([example], **forward), **postprocess)
            self._turns = number
            if config.transition_prior:
                self._speakers.add(example)
            if example.text is not None:
                self.context, self._reading = pipeline.processor.context_after(example), reading
        return result

    def extend(self, turns: Iterable[str | Mapping[str, Any]]) -> list[Any]:
        """Add several turns in order, and return the result of each."""
        return [self.add(turn) for turn in items_of(turns)]
