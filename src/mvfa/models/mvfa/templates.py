"""Prompt templates. A layout is nothing more than the order of the slots in one."""

import re
from dataclasses import dataclass

from mvfa.tasks import Task


@dataclass(frozen=True)
class Template:
    """A template's constant parts: `head {text} middle {pseudo} end` if `text_first`, and otherwise with the two
    slots exchanged."""

    head: str
    middle: str
    end: str
    text_first: bool


def parse_template(template: str, task: Task, language: str) -> Template:
    parts = re.split(r"\{(text|pseudo)\}", template)
    if sorted(parts[1::2]) != ["pseudo", "text"] or not parts[0].strip():
        raise ValueError("A template starts with some words, and has the slots {text} and {pseudo} once each.")
    if unknown := set(re.findall(r"\{\w*\}", "".join(parts[::2]))) - {"{answers}"}:
        raise ValueError(f"The template has the unknown slot {min(unknown)}; it may have {{answers}}.")
    listing = task.list_answers(language)
    head, middle, end = (part.replace("{answers}", listing) for part in parts[::2])
    return Template(head, middle, end, text_first=parts[1] == "text")
