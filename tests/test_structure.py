"""What keeps a new neuron or device cheap. import-linter holds the layers."""

import ast
import pkgutil
import re
from collections import Counter
from pathlib import Path

import pytest

from neurodeploy.neurons.lif import Reset

ROOT = Path(__file__).parents[1]
SOURCE = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for folder in ("neurodeploy", "sim", "targets", "models")
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".py", ".c", ".h") and path == path.resolve()
}


def files_with(pattern):
    return {name for name, text in SOURCE.items() if re.search(pattern, text)}


def test_only_loihi_lava_and_netx_know_the_stock_neuron():
    others = {name for name in files_with("(?i)stock") if not re.search("loihi|lava|netx", name)}
    assert others == {"neurodeploy/target.py", "neurodeploy/neurons/kind.py"}  # a row in each
    assert all(SOURCE[name].lower().count("stock") == 1 for name in others)


def test_only_loihi_lava_and_netx_import_its_widths():
    importers = files_with(r"loihi(\.| import .*)widths")
    assert importers and all(re.search("loihi|lava|netx", name) for name in importers)


@pytest.mark.parametrize("rule", [rule for rule in Reset if rule is not Reset.NONE])
def test_at_most_six_files_know_a_reset_rule(rule):
    assert 1 <= len(files_with(rf"Reset\.{rule.name}\b")) <= 6


def test_no_public_class_name_means_two_things():
    names = Counter(
        node.name
        for name, text in SOURCE.items()
        for node in (ast.parse(text).body if name.endswith(".py") else ())
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert names["Program"] == 1 and [name for name in names if names[name] > 1] == []


@pytest.mark.parametrize("path", sorted((ROOT / "benchmarks").glob("*.py")), ids=lambda p: p.stem)
def test_what_a_benchmark_imports_from_the_package_exists(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("neurodeploy"):
            for each in node.names:
                pkgutil.resolve_name(f"{node.module}.{each.name}")
