"""Prompt templates. A layout is nothing more than the order of the slots in one."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Template:
    """A template's constant parts.

    With `text_first` they stand as `instruction {text} middle {pseudo} end`, and otherwise the slots are exchanged.
    """

    instruction: str
    middle: str
    end: str
    text_first: bool


def parse_template(template: str, listing: str = "") -> Template:
    """Split a template at its slots, with `listing` in the place of `{answers}`."""
    instruction, *rest = re.split(r"\{(text|pseudo)\}", template)
    slots, words = rest[0::2], [instruction, *rest[1::2]]
    if sorted(slots) != ["pseudo", "text"] or not instruction.strip():
        raise ValueError("A template starts with some words, and has the slots {text} and {pseudo} once each.")
    if unknown := set(re.findall(r"\{\w*\}", "".join(words))) - {"{answers}"}:
        raise ValueError(f"The template has the unknown slot {min(unknown)}; it may have {{answers}}.")
    instruction, middle, end = (part.replace("{answers}", listing) for part in words)
    return Template(instruction, middle, end, text_first=slots[0] == "text")
