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

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLISHED = "org/mvfa-chatglm3-meld"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("mvfa ")]


@pytest.fixture(scope="module")
def sample_run(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    mvfa.train(data="sample", output_dir=folder, backbone=backbone(), **tiny.QUICK | {"report": True})
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
    # The others need the user's own files, a server or the Hub. The next test checks their flags.
    runnable = [
        each for each in commands(page) if {"sample", "runs/sample"} & {*each} and each[0] not in ("app", "push")
    ]
    if not any(each[0] == "train" for each in runnable):
        shutil.copytree(sample_run, "runs/sample")
    write(tmp_path / "interview.mp4", babble(1), [scene()] * 4)
    for arguments in runnable:
        assert main(arguments) == 0, arguments
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_known_flags_and_every_link_a_target(page, monkeypatch):
    parse = Parser.parse

    def stop(*arguments):
        raise SystemExit(parse(*arguments))

    monkeypatch.setattr(Parser, "parse", stop)
    for arguments in commands(page):
        with pytest.raises(SystemExit):
            main(arguments)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
