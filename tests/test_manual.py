"""Runs the demo, the examples, and the code and commands that the manual shows.

A `python` or `sh` block is run, and one that begins with "# name.py" is saved under that name.
A `console` block takes too long or needs hardware, so its commands are only parsed.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from filelock import FileLock

import neurodeploy as nd
from neurodeploy.cli import app
from neurodeploy.sim import script
from neurodeploy.targets.c.session import find_compiler

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = ["camera.md"]  # by test_camera_page.py, which makes the recordings
COMMANDS = typer.main.get_command(app).commands


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """It runs once, in whichever worker asks first."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "demo"
    command, log = [sys.executable, "-m", "neurodeploy", "demo", "--out", folder], folder / "log"
    with FileLock(folder.with_suffix(".lock")):
        if not log.exists():
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            log.write_text(done.stdout)
    assert log.read_text().count("identical") == (6 if find_compiler() else 3)
    assert log.read_text().count("passed") == 3
    return folder


def test_the_shipped_models_reach_their_goals(demo):
    regressor, localizer = (
        nd.validate(nd.load(demo / f"{name}.ndp"), demo / f"{name}-test.npz")
        for name in ("regressor", "localizer")
    )
    assert regressor.fixed_score <= 0.02
    assert localizer.fixed_score >= 72 and localizer.difference >= -0.5


@pytest.mark.parametrize("name", ["regressor", "localizer"])
def test_no_event_waits_for_a_kernel_after_the_warm_up(name, demo):
    stream = nd.load(demo / f"{name}.ndp").stream()
    script._address.cache_clear()
    stream.warm_up()
    loaded = script._address.cache_info().misses
    assert len(stream.push(np.load(demo / f"{name}-events.npy")))
    assert script._address.cache_info().misses == loaded > 0


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    words = (shlex.split(line.removeprefix("$ "), comments=True) for line in lines)
    return [each[each.index("neurodeploy") + 1 :] for each in words if "neurodeploy" in each]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, demo, cli, tmp_path):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    shutil.copytree(demo, tmp_path / "demo")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
        if page.name in RUN_ELSEWHERE and language != "console":
            continue
        if file := re.match(r"# (\w+\.(?:py|toml))\n", block):
            Path(file[1]).write_text(block)
        elif language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "sh":
            assert commands(block)
            for words in commands(block):
                cli("", *words)
        elif language == "console":
            for name, *words in commands(block):
                COMMANDS[name].make_context(name, words)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_arrives(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_reference_names_every_command_option_and_function():
    text = (ROOT / "docs/reference.md").read_text()
    options = {each.opts[-1] for command in COMMANDS.values() for each in command.params}
    wanted = {*COMMANDS, *nd.__all__, *(each for each in options if each.startswith("--"))}
    assert not {each for each in wanted if not re.search(rf"[`. ]{each}\b", text)}


@pytest.mark.parametrize(
    "name, said",
    [
        ("own_model", r"Fixed point: (9\d|100)\."),
        ("foreign_nir", "the simulator's integers"),
        ("stream_recording", r"x = (\d+), y = (\d+)\n$"),
    ],
)
def test_an_example(name, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    found = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert (printed := re.search(said, capsys.readouterr().out))
    if name == "stream_recording":
        truth = found["bouncing_ball"](seed=7, steps=500)[1][-2] * (640, 480)
        assert np.abs(np.float32(printed.groups()) - truth).max() < 30


@pytest.mark.slow
def test_the_example_on_spoken_digits(shared, tmp_path, monkeypatch, capsys):
    folder = shared / "labelled/spoken_digits"
    monkeypatch.chdir(tmp_path)
    main = runpy.run_path(str(ROOT / "examples/spoken_digits.py"))["main"]
    main(folder / "train64.npz", folder / "test64.npz", epochs=4)
    scores = re.search(r"is ([\d.]+) in float, ([\d.]+) in fixed", capsys.readouterr().out)
    assert min(map(float, scores.groups())) > 90
    assert (tmp_path / "digits_c/network.c").exists()
