"""MVFA's settings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, Literal, NamedTuple, Self

from transformers import PreTrainedConfig

from mvfa.backbone.loading import load_tokenizer, max_positions
from mvfa.models.configuration import AffectConfig
from mvfa.models.mvfa.answer_tokens import one_token_answers
from mvfa.models.mvfa.templates import parse_template
from mvfa.options import checked, option
from mvfa.tasks import Task, find_task
from mvfa.utterance import Utterance

VIEWS = ["max", "mean", "attention"]
LATE_ENTRY_DEPTH = 0.67
# These hidden states are pooled when the pseudo-tokens are input embeddings.
EARLY_ENTRY_TEXT_LAYERS = [0.6, 0.75]
# Rows that repeat fewer texts than this are scripted, and their text is scaled down in proportion.
MANY_TEXTS = 64
MIN_EPOCHS, MAX_EPOCHS = 2, 30
VERY_FEW_ROWS, MANY_ROWS = 600, 4000


class Schedule(NamedTuple):
    """Default training arguments. The epochs fall with the number of rows, as its power of `-exponent`."""

    learning_rate: float
    rate_for_few_rows: float
    epochs_at_10000_rows: float
    exponent: float


LATE_ENTRY_SCHEDULE = Schedule(learning_rate=3e-4, rate_for_few_rows=5e-4, epochs_at_10000_rows=6, exponent=0.4)
EARLY_ENTRY_SCHEDULE = Schedule(learning_rate=1e-3, rate_for_few_rows=1e-3, epochs_at_10000_rows=4.86, exponent=0.3)


@checked
class MVFAConfig(AffectConfig):
    """The settings of an MVFA adapter, in peft's vocabulary where peft has a word for them.

    Example:
        >>> config = MVFAConfig.from_data(data["train"], backbone="Qwen/Qwen3-8B", num_virtual_tokens=8)

    Args:
        muted_streams: The streams that are ignored in rows with text. Training finds them on the validation rows.
        has_probe: Whether a linear probe, fitted to few labels, corrects the LLM's answer.
        backbone_signature: A few of the backbone's weights, by which another backbone is told from it.
    """

    model_type = "mvfa"
    title = "MVFA adapter"
    default_backbone = "HuggingFaceTB/SmolLM2-135M"

    layout: Literal["fast", "paper"] | None = option(None, "Where the pseudo-tokens stand; by default fast.")
    prompt_language: Literal["en", "zh"] = option(
        "en", "Language of the prompt; by default zh if most texts are Chinese."
    )
    template: str | None = option(None, "Your own prompt, with the slots {text}, {pseudo} and {answers}.")
    entry_depth: float | None = option(
        None,
        "Share of the LLM's layers that the pseudo-tokens skip; by default 0.67, or 0 with a template or layout paper.",
        low=0,
        high=1,
    )
    tail_sees: Literal["instruction", "prompt"] | None = option(
        None, "What the pseudo-tokens attend to; by default the instruction if they enter late."
    )
    use_context: bool | None = option(
        None, "Show earlier turns of the dialogue; by default in the fast layout.", from_data=True
    )
    use_speakers: bool | None = option(None, "Show speakers' names; by default in the fast layout.", from_data=True)
    context_tokens: int = option(
        192, "Most tokens of a dialogue that are read together, which bounds the earlier turns.", low=1
    )
    context_overlap: float = option(0.25, "Share of a block that may repeat the turns before it.", low=0, high=0.9)
    context_dropout: float = option(0.2, "Share of dialogues trained without context or true names.", low=0, high=1)
    text_layers: list[float] | None = option(
        None,
        "Depths of the hidden states that are pooled; by default the entry's and four fifths of it.",
        low=0,
        high=1,
    )
    text_dropout: float = option(0.2, "Dropout on the text's features.", low=0, high=0.95)
    text_scale: float = option(
        1.0,
        "Size of the text's features; by default 1, or less if the rows repeat under 64 texts.",
        low=0,
        from_data=True,
    )

    fusion: str = option("mvfa", "mvfa, mse, almt, or a name given to register_fusion.")
    hidden_size: int = option(256, "Width of the adapter.", low=1)
    num_attention_heads: int = option(4, "Heads of the adapter's attention.", low=1)
    lstm_size: int = option(64, "Width of each stream's LSTM.", low=1)
    video_lstm_size: int | None = option(None, "Width of the video's LSTM, if it differs.", low=1)
    lstm_layers: int = option(1, "Layers of each LSTM.", low=1)
    stream_shortcut: bool = option(True, "Add linear paths around each stream's LSTM and attention.")
    mute_harmful_streams: bool | None = option(
        None, "Beside text, ignore streams that make the validation rows worse; by default with late entry."
    )
    use_mtf: bool = option(True, "Multi-view text-guided fusion. Off: the mean of each modality.")
    views: list[Literal["max", "mean", "attention"]] = option(VIEWS, "The ways of pooling the text.")
    use_enqf: bool = option(True, "Enhanced Q-Former fusion. Off: a linear map of the mean view.")
    num_virtual_tokens: int | None = option(
        None, "The number n of pseudo-tokens; by default 1, or 4 at entry 0.", low=1
    )
    qformer_layers: int = option(1, "Layers of the Q-Former.", low=1)
    intermediate_size: int = option(512, "Width of the Q-Former's feed-forward blocks.", low=1)
    enhancement: float = option(0.3, "The weight α of the enhancement branch.", low=0)
    token_gain: float = option(
        1.0, "Size of the adapter's output, relative to the LLM's states at the entry.", low=0.01
    )
    head: Literal["llm", "linear"] = option("llm", "What answers: the LLM, or as a control a linear layer.")

    decoding: Literal["mean", "median", "greedy"] = option("mean", "How scores are read from the answers.")
    score_jitter: float = option(0.05, "Noise on training scores, as a share of the range.", low=0)
    quantization: Literal["4bit", "8bit"] | None = option(None, "Quantize the backbone with bitsandbytes.")
    lora_rank: int = option(0, "Rank of LoRA on the tail; 0 for none.", low=0)
    lora_alpha: float = option(16.0, "LoRA's scale.", low=0)
    lora_target_modules: list[str] | None = option(None, "Modules that get LoRA; by default all linear layers.")

    muted_streams: list[str] = field(default_factory=list)
    has_probe: bool = False
    backbone_hidden_size: int | None = None
    backbone_layers: int | None = None
    backbone_positions: int | None = None
    backbone_signature: list[float] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        has_answers = self.answers is not None
        super().__post_init__(**kwargs)
        self._resolve_prompt()
        if self.mute_harmful_streams is None:
            self.mute_harmful_streams = self.enters_late
        self.muted_streams = [name for name in self.muted_streams if name in self.streams and self.mute_harmful_streams]
        if self.has_one_token_answers and not has_answers and self._defines_task():
            self.answers = list(self.get_task().answer_words(self.prompt_language))
        if not self.views or not self.text_layers:
            raise ValueError("views and text_layers each need at least one value.")
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(f"hidden_size must be a multiple of num_attention_heads, {self.num_attention_heads}.")

    def _resolve_prompt(self) -> None:
        """Fill in the settings of the prompt that were left open, so that a saved adapter depends on no default."""
        is_users_own = bool(self.template)
        if not self.template:
            task = self.get_task() if self._defines_task() else find_task(str(self.task))
            self.template = task.templates[self.layout or "fast", self.prompt_language]
        template = parse_template(self.template)
        if self.entry_depth is None:
            can_enter_late = template.text_first and not template.end
            self.entry_depth = LATE_ENTRY_DEPTH if can_enter_late and not is_users_own else 0.0
        layout: Any = "fast" if template.text_first else "paper"
        if self.layout not in (None, layout):
            raise ValueError(f"The order of the template's slots is that of the {layout} layout, not of {self.layout}.")
        self.layout = layout
        if self.enters_late and (template.end or not template.text_first):
            raise ValueError("An entry_depth above 0 needs the fast layout, and a template that ends with {pseudo}.")
        if layout == "paper" and self.use_context:
            raise ValueError("use_context needs the fast layout, in which the text precedes the pseudo-tokens.")
        if layout == "paper" and self.tail_sees == "instruction":
            raise ValueError("In the paper layout the text follows the pseudo-tokens, so tail_sees must be prompt.")

        self.tail_sees = self.tail_sees or ("instruction" if self.enters_late else "prompt")
        if self.text_layers is None:
            depth = self.entry_depth
            self.text_layers = [round(0.8 * depth, 3), depth] if self.enters_late else EARLY_ENTRY_TEXT_LAYERS
        self.num_virtual_tokens = self.num_virtual_tokens or (1 if self.enters_late else 4)
        self.use_context = layout == "fast" if self.use_context is None else self.use_context
        self.use_speakers = layout == "fast" if self.use_speakers is None else self.use_speakers

    @property
    def enters_late(self) -> bool:
        """Whether the pseudo-tokens are hidden states of a later layer, and not input embeddings."""
        return bool(self.entry_depth)

    @property
    def has_one_token_answers(self) -> bool:
        """Whether each answer is one token, as late entry needs, and as a label of several answers does."""
        return self.enters_late or (self._defines_task() and not self.get_task().one_answer)

    @property
    def entry_layer(self) -> int:
        """The number of the backbone's layers that the pseudo-tokens skip."""
        return max(self._layers_within(self.entry_depth), 1) if self.entry_depth else 0

    @property
    def state_layers(self) -> list[int]:
        """The backbone's layers, counted from 1, whose outputs are pooled. There are none in the paper layout."""
        return [] if self.layout == "paper" else sorted(set(map(self._layers_within, self.text_layers or ())))

    @property
    def pseudo_token_shape(self) -> tuple[int, int]:
        """The number of pseudo-tokens, and the LLM's width."""
        return self.num_virtual_tokens or 0, self.backbone_hidden_size or 0

    def _layers_within(self, depth: float) -> int:
        """Turn a share of the backbone's depth into a number of layers, which leaves at least one above it."""
        layers = self.backbone_layers or 0
        return min(round(depth * layers), layers - 1)

    @classmethod
    def from_data(cls, *args: Any, **kwargs: Any) -> Self:
        """As the parent's. To make each answer one token, it also reads the backbone's tokenizer."""
        config = super().from_data(*args, **kwargs)
        if config.has_one_token_answers:
            tokenizer = load_tokenizer(str(config.base_model_name_or_path), revision=config.base_model_revision)
            config.answers = one_token_answers(config.answers or (), tokenizer)
        return config

    @classmethod
    def _suited_to(cls, rows: Sequence[Utterance]) -> dict[str, Any]:
        chinese = sum(bool(re.search("[\u4e00-\u9fff]", row.text)) for row in rows)
        settings: dict[str, Any] = {"prompt_language": "zh" if 2 * chinese > len(rows) else "en"}
        # What training never saw would only disturb a prediction.
        if not any(row.dialogue or row.context for row in rows):
            settings["use_context"] = False
        if not any(row.speaker for row in rows):
            settings["use_speakers"] = False
        # With a few scripted sentences all the text's features move as one. At their full size, each step would
        # shift their projection so far that it drowned the streams.
        texts = [row.text for row in rows if row.text]
        if 2 * len(set(texts)) <= len(texts) and texts:
            settings["text_scale"] = min(len(set(texts)) / MANY_TEXTS, 1.0)
        return settings

    @classmethod
    def _needs_backbone(cls, modalities: Sequence[str]) -> bool:
        return True

    @classmethod
    def _from_backbone(cls, config: PreTrainedConfig) -> dict[str, Any]:
        config = config.get_text_config()
        return {
            "backbone_hidden_size": config.hidden_size,
            "backbone_layers": config.num_hidden_layers,
            "backbone_positions": max_positions(config),
        }

    def inherited_settings(self, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        settings = super().inherited_settings(task, given) | {"backbone_signature": self.backbone_signature}
        if type(task) is not type(self.get_task()) or given.keys() & {"layout", "prompt_language"}:
            # Its wording belongs to the old task, layout and language.
            del settings["template"]
        if "template" in given:
            del settings["layout"]
        if "entry_depth" in given or given.get("layout") == "paper":
            del settings["entry_depth"], settings["tail_sees"]
        return settings

    def unused_settings(self) -> dict[str, str]:
        conditions = [
            (self.head == "linear", "with a linear head", ("lora_rank", "lora_alpha", "lora_target_modules")),
            (self.head == "linear", "with a linear head", ("token_gain",)),
            (self.has_one_token_answers, "with answers of one token, as in late entry", ("score_jitter",)),
            (not self.uses_text, "without text", ("text_dropout",)),
            (not self.lora_rank, "without lora_rank", ("lora_alpha", "lora_target_modules")),
            (self.layout == "paper", "in the paper layout", ("text_layers",)),
            (not self.use_context, "without context", ("context_overlap",)),
            (not self.streams, "without streams", ("lstm_size", "lstm_layers", "stream_shortcut")),
            ("video" not in self.streams, "without video", ("video_lstm_size",)),
            (not self.use_mtf, "without MTF", ("views",)),
            (not self.use_enqf, "without ENQF", ("qformer_layers", "enhancement")),
            (
                self.fusion in ("mse", "almt"),
                f"with the fusion {self.fusion}",
                ("views", "use_mtf", "use_enqf", "qformer_layers", "enhancement"),
            ),
        ]
        own = {name: reason for applies, reason, names in conditions if applies for name in names}
        return super().unused_settings() | own

    def card_rows(self) -> dict[str, str]:
        context, speakers = ("with" if each else "without" for each in (self.use_context, self.use_speakers))
        entry = f"after layer {self.entry_layer} of {self.backbone_layers}" if self.enters_late else "as embeddings"
        muted = {"Ignored in rows with text": ", ".join(self.muted_streams)} if self.muted_streams else {}
        probe = {"Probe": "A linear probe, fitted to few labels, corrects the LLM's answer"} if self.has_probe else {}
        return (
            muted
            | probe
            | {
                "Entry": f"The pseudo-tokens enter {entry}, and attend to the {self.tail_sees}",
                "Pseudo-tokens": str(self.num_virtual_tokens),
                "Prompt": f"{self.layout} layout, {context} earlier turns, {speakers} speakers' names",
                "Fusion": self.fusion,
            }
        )

    def training_defaults(self, rows: int) -> dict[str, Any]:
        """Few rows get smaller batches and more epochs, so that they have enough steps to learn in."""
        schedule = LATE_ENTRY_SCHEDULE if self.enters_late else EARLY_ENTRY_SCHEDULE
        epochs = schedule.epochs_at_10000_rows * (10_000 / rows) ** schedule.exponent
        return {
            "learning_rate": schedule.learning_rate if rows >= MANY_ROWS else schedule.rate_for_few_rows,
            "per_device_train_batch_size": 64 if rows >= MANY_ROWS else 32 if rows >= VERY_FEW_ROWS else 16,
            "num_train_epochs": min(max(round(epochs), MIN_EPOCHS), MAX_EPOCHS),
        }
