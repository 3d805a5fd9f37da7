"""The examples in the README and the manual run, with a tiny backbone in place of the default one."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import tiny
from media.samples import babble, scene, write

import mvfa
from mvfa.media.recipe import FeatureRecipe
from mvfa_cli import main
from mvfa_cli.parsing import Parser

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKING_PAGES = [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("model_cards/*.md"), *ROOT.glob("examples/*/README.md")]
PUBLISHED = "org/mvfa-chatglm3-meld"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    """Return the arguments of each command. In a console block a command follows `$`, and the rest is its output."""
    text = "".join(blocks(page, "(?:bash|console)")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"^(?:\$ )?mvfa (.*)", text, re.MULTILINE)]


def runnable_commands(page):
    """The other commands need the user's own files, a server or the Hub, so only their flags are checked."""
    return [each for each in commands(page) if {"sample", "runs/sample"} & {*each} and each[0] not in ("app", "push")]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """Return the file and the anchor of each link within the repository."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture(scope="module")
def sample_run(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    mvfa.train(data="sample", output_dir=folder, backbone=backbone(), **tiny.QUICK | {"report": True})
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if runnable_commands(page) or blocks(page, "python")], ids=lambda page: page.name
)
def test_the_examples_run(page, backbone, sample_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mvfa.MVFAConfig, "default_backbone", backbone())
    defaults = mvfa.MVFAConfig.training_defaults
    monkeypatch.setattr(mvfa.MVFAConfig, "training_defaults", lambda *args: defaults(*args) | {"num_train_epochs": 0.2})
    small = tuple(
        "openai/whisper-tiny" if "whisper" in str(each) else each
        for each in FeatureRecipe.__init__.__wrapped__.__defaults__
    )
    monkeypatch.setattr(FeatureRecipe.__init__.__wrapped__, "__defaults__", small)
    shutil.copytree(sample_run, PUBLISHED)
    runnable = runnable_commands(page)
    if not any(each[0] == "train" for each in runnable):
        shutil.copytree(sample_run, "runs/sample")
    write(tmp_path / "interview.mp4", babble(1), [scene()] * 4)
    for arguments in runnable:
        assert main(arguments) == 0, arguments
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_every_command_has_known_flags(page, monkeypatch):
    parse = Parser.parse

    def stop(*arguments):
        raise SystemExit(parse(*arguments))

    monkeypatch.setattr(Parser, "parse", stop)
    for arguments in commands(page):
        with pytest.raises(SystemExit):
            main(arguments)


def test_every_link_has_a_target():
    broken = [
        f"{page.relative_to(ROOT)} links to {target}#{anchor}"
        for page in LINKING_PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    assert {*index.parent.glob("*.md")} - {target for target, _ in links(index)} == {index}
