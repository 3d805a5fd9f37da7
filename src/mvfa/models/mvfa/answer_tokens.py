"""Choosing one token for each answer, which pseudo-tokens that enter late need."""

from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from transformers import PreTrainedTokenizerBase


def one_token_answers(words: Sequence[str], tokenizer: PreTrainedTokenizerBase) -> list[str]:
    """Return for each word a text that is one token, and that no other answer has.

    It is the word itself if that is one token, with or without its leading space, and otherwise a code: a capital
    letter, or once those have run out another short token. Answers that this has returned come back unchanged.

    Example:
        >>> one_token_answers([" joy", " passive-aggressive"], tokenizer)
        [' joy', ' A']
    """
    taken: set[int] = set()
    # A prompt lists the answers without their spaces, so two that differ only by one could not be told apart.
    shown: set[str] = set()

    def claim(text: str) -> bool:
        ids = tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
        # An unknown word may be one token too, but does not decode to itself.
        if len(ids) != 1 or ids[0] in taken or text.strip() in shown or tokenizer.decode(ids).strip() != text.strip():
            return False
        taken.add(ids[0])
        shown.add(text.strip())
        return True

    answers = [word if claim(word) else None for word in words]
    answers = [answer or next(filter(claim, [word.strip()]), None) for answer, word in zip(answers, words, strict=True)]
    codes = filter(claim, _codes(tokenizer))
    answers = [answer or next(codes, None) for answer in answers]
    if None in answers:
        raise ValueError(f"The backbone's vocabulary is too small for {len(words)} answers. Choose another backbone.")
    return [str(answer) for answer in answers]


def _codes(tokenizer: PreTrainedTokenizerBase) -> Iterator[str]:
    """Yield texts that may serve as codes, first those that mean the least."""
    for letter in ascii_uppercase:
        yield f" {letter}"
        yield letter
    pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    words = [piece for piece in pieces if piece.isascii() and piece.strip().isalnum() and piece.isprintable()]
    yield from sorted(words, key=lambda piece: (not piece.isupper(), len(piece.strip())))
