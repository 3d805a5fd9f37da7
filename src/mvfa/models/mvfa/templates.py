"""Prompt templates. A layout is nothing more than the order of the slots in one."""

import re
from dataclasses import dataclass

from mvfa.tasks import Classes, Task

TEMPLATES = {
    ("fast", "en", "classes"): "The emotion of each line is one of {answers}.\n{text} (feeling{pseudo}",
    ("fast", "en", "scores"): "The sentiment of each line is rated from {answers}.\n{text}. Overall it was{pseudo}",
    ("fast", "zh", "classes"): "每句话的情绪是以下之一：{answers}。\n{text}（情绪：{pseudo}",
    ("fast", "zh", "scores"): "每句话的情感得分范围是{answers}。\n{text}。总体感觉很{pseudo}",
    ("paper", "en", "classes"): (
        "<Multimodal>{pseudo}{text}</Multimodal> Name the emotion of the content above by its code: {answers}. Answer:"
    ),
    ("paper", "en", "scores"): (
        "<Multimodal>{pseudo}{text}</Multimodal> Rate the sentiment of the content above with a signed score of one "
        "decimal, from {answers}. Answer:"
    ),
    ("paper", "zh", "classes"): "<多模态>{pseudo}{text}</多模态>请用编号给出以上内容的情绪：{answers}。答案：",
    (
        "paper",
        "zh",
        "scores",
    ): "<多模态>{pseudo}{text}</多模态>请给以上内容的情感打分，带正负号和一位小数，范围是{answers}。答案：",
}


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
    answers = task.answers
    if isinstance(task, Classes):
        listing = ", ".join(f"{code} {label}" for code, label in zip(answers, task.labels, strict=True))
    else:
        listing = f"{answers[0]}{'到' if language == 'zh' else ' to '}{answers[-1]}"
    head, middle, end = (part.replace("{answers}", listing) for part in parts[::2])
    return Template(head, middle, end, text_first=parts[1] == "text")
