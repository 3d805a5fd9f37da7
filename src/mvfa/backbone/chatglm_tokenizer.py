"""ChatGLM3's SentencePiece model as a fast tokenizer, built without remote code or protobuf."""

from os import PathLike
from typing import Any

from tokenizers import Tokenizer, decoders, normalizers, processors
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerFast
from transformers.tokenization_utils_base import generate_merges
from transformers.utils import cached_file

# These take the ids after the last piece. ChatGLM3 spells two of them `sop` and `eop`, which would split "people".
_SPECIAL_TOKENS = ["[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>"]
_ROLE_TOKENS = ["<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
_PREFIX = ["[gMASK]", "<sop>"]
_PROBE = " Oh,  people… +0.4\n我不想，Ａ🙂 "


def load_tokenizer(name_or_folder: str | PathLike, **hub_kwargs: Any) -> PreTrainedTokenizerFast:
    """Convert the `tokenizer.model` of a ChatGLM3 repository or folder.

    Every text gets the prefix `[gMASK]`, `<sop>` unless `add_special_tokens=False`. `hub_kwargs` are download options
    such as `revision`, `token` and `cache_dir`.
    """
    from sentencepiece import SentencePieceProcessor

    unsupported = f"The tokenizer.model of {name_or_folder} is not ChatGLM3's kind of SentencePiece model"
    path = cached_file(name_or_folder, "tokenizer.model", **hub_kwargs)
    try:
        source = SentencePieceProcessor(model_file=path)
    except RuntimeError as error:
        raise ValueError(f"{unsupported}: it cannot be read. Download it again; for GLM-4 use an -hf model.") from error

    vocab = {source.id_to_piece(index): index for index in range(len(source))}
    scores = {piece: source.get_score(index) for piece, index in vocab.items()}
    # No merge may build these, or typing "</s>" would end the text.
    reserved = [
        piece for piece, i in vocab.items() if source.is_control(i) or source.is_unknown(i) or source.is_byte(i)
    ]
    backend = Tokenizer(BPE(vocab, generate_merges(vocab, scores, reserved), unk_token="<unk>", byte_fallback=True))
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    if backend.encode(_PROBE).ids != source.encode(_PROBE):
        raise ValueError(f"{unsupported}: it splits text by other rules. Use the file from THUDM/chatglm3-6b.")

    backend.add_special_tokens(_SPECIAL_TOKENS + _ROLE_TOKENS)
    backend.post_processor = processors.TemplateProcessing(
        single=[*_PREFIX, "$A"],
        pair=[*_PREFIX, "$A", "$B"],
        special_tokens=[(token, backend.token_to_id(token)) for token in _PREFIX],
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        name_or_path=str(name_or_folder),
        unk_token="<unk>",
        pad_token="<unk>",
        eos_token="</s>",
        extra_special_tokens=_SPECIAL_TOKENS + _ROLE_TOKENS,
        padding_side="left",
    )
