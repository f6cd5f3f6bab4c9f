"""Writes out in Verilog-2005 what the sources in rtl/ leave to be understood.

- A module's `#(.*)` stands for the settings that it uses as parameters, and `/* @settings */` for
  the same as constants. A block under `ifdef SETTING` is kept if that is not zero.
- `/* @zeros */` clears all of a module's outputs.
- An instance's `.*` connects each parameter or port to that of the same name, and `/* @wires */`
  declares the wires for those outputs. Connections that are listed in order are given their names.
"""

import re
import textwrap
from collections.abc import Mapping
from functools import partial

from neurodeploy.targets.sources import indented

MODULE = r"(?ms)^(?://[^\n]*\n)*(?:\(\* \w+ \*\) )?module (\w+).*?^endmodule\n"
INSTANCE = r"(?ms)^( +)(network\w*)(?: #\((.*?)\))? (\w+) \((.*?)\);"
PARAMETER = r"(?m)^    parameter (?:\[.*?\] )?(\w+)"


class Linker:
    """Has the `done` modules, each of which is linked when it is first needed."""

    def __init__(self, sources: str, settings: Mapping[str, int]) -> None:
        self.settings, self.done = settings, dict[str, str]()
        choice = r"(?ms)^`ifdef (\w+)\n(.*?)(?:^`else\n(.*?))?^`endif\n"
        sources = re.sub(choice, lambda m: m[2] if settings[m[1]] else m[3] or "", sources)
        self.sources = {found[1]: found[0] for found in re.finditer(MODULE, sources)}

    def file(self, top: str) -> str:
        """Returns a module, and those below it that no earlier file has."""
        before = len(self.done)
        self._linked(top)
        return "\n".join(reversed([*self.done.values()][before:]))

    def _linked(self, module: str) -> str:
        if module not in self.done:
            wires: list[str] = []
            text = re.sub(INSTANCE, partial(self._instance, wires), self.sources[module])
            own = {name: way for way, _, name in _ports(text)}
            outputs = ", ".join(name for name in own if own[name] == "output")
            text = text.replace("/* @zeros */", f"{{{outputs}}} <= 0;")
            wires = [f"wire {each};" for each in wires if each.split()[-1] not in own]
            text = text.replace("    /* @wires */", "\n".join(indented(wires)))
            words = set(re.findall(r"(?<![.\w])\w+", re.sub("//.*", "", text)))
            for line in re.findall(r"(?:localparam|parameter) .*", text):
                words -= set(re.findall(r"(\w+) = ", line))
            used = [_assigned(name, int(v)) for name, v in self.settings.items() if name in words]
            head = ",\n".join(indented(f"parameter {each}" for each in used))
            constants = "\n".join(indented(f"localparam {each};" for each in used))
            text = text.replace("#(.*)", f"#(\n{head}\n)")
            self.done[module] = text.replace("    /* @settings */", constants)
        return self.done[module]

    def _instance(self, wires: list[str], found: re.Match[str]) -> str:
        indent, module, given, label, connected = found.groups()
        ports = _ports(text := self._linked(module))
        if connected == ".*":
            wires += [f"{bits}{name}" for way, bits, name in ports if way == "output"]

        def named(names: list[str], given: str) -> str:
            values = names if given == ".*" else re.split(r",\s*(?![^{]*})", given.strip())
            pairs = (f".{k}({v})".replace(" ", "\0") for k, v in zip(names, values, strict=False))
            lines = textwrap.wrap(", ".join(pairs), 80, break_long_words=False)
            body = "".join(f"{indent}    {line}\n" for line in lines).replace("\0", " ")
            return f"(\n{body}{indent})"

        chosen = f" #{named(re.findall(PARAMETER, text), given)}" if given else ""
        return f"{indent}{module}{chosen} {label} {named([x[2] for x in ports], connected)};"


def _ports(module: str) -> list[tuple[str, str, str]]:
    """Returns each port's direction, bits and name."""
    lines = re.findall(r"(?m)^    (input|output) \w+ ((?:signed )?(?:\[.*?\] )?)([\w, ]+)", module)
    return [(way, bits, name) for way, bits, names in lines for name in re.findall(r"\w+", names)]


def _assigned(name: str, value: int) -> str:
    """Returns a setting as it is declared. A time has 56 bits."""
    is_time = name.endswith("_US")
    return f"[55:0] {name} = 56'd{min(value, 2**56 - 1)}" if is_time else f"{name} = {value}"
