"""Settling what a NIR file leaves open: who wrote it, its step, and the values that it has lost."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, check_choice, refuse_all
from neurodeploy.frontend.hdf5 import Fields
from neurodeploy.frontend.nir.libraries import (
    ASK,
    LEAKY,
    LIBRARIES,
    SEVERAL_SPIKES,
    SLACK,
    SPIKING,
    Exporter,
)
from neurodeploy.frontend.nir.reader import NirGraph, without_tensor
from neurodeploy.ir import Array
from neurodeploy.targets.nir import OWN

_PORTS = ("Input", "Output", "Wire")
_QUESTIONS = {
    ("snnTorch", "reset"): "drops the reset rule and its timing. Give --reset subtract or --reset "
    "zero (reset=...), and add --reset-delay (reset_delay=True) unless the model set "
    "reset_delay=False. snnTorch's default is --reset subtract --reset-delay.",
    ("Norse", "reset"): "drops the reset. Give --reset zero (reset='zero'), which is Norse's "
    "default; --reset subtract; or the value that it resets to, as --lost v_reset=0.5 "
    "(lost={'v_reset': 0.5}).",
    ("Norse", "export_dt"): "multiplies each time constant by the dt that to_nir is given, and "
    "does not write that dt. Give it as --lost export_dt=0.001 (lost={'export_dt': 0.001}), which "
    "is to_nir's default, or as the value that you passed, such as 1.",
    ("Sinabs", "norm_input"): "drops norm_input. Give --lost norm_input=true "
    "(lost={'norm_input': True}), which is the default of Sinabs' LIF, or false.",
    ("Rockpool", "bias"): "drops the bias. These neurons seem to be trained, and by default so is "
    "their bias. Give each layer's, as in lost={'1_LIFTorch.bias': model[1].bias}, or --lost "
    "bias=0 if it was held at zero.",
}
_UNSUPPORTED = {  # lost settings that a program cannot follow unless they are off
    "has_rec": "has recurrent weights, which Rockpool's exporter drops. Add them to the graph, as "
    "a Linear from this node back to it."
}


@dataclass(frozen=True)
class Options:
    """What the user said about the things that NIR leaves out."""

    dt: float | None = None
    reset: str | None = None
    reset_delay: bool = False
    exporter: str | None = None
    lost: Mapping[str, Any] = field(default_factory=dict)  # by "name", or by "node.name"
    single_spike: bool = False  # whether the target fires at most once in a step

    def __post_init__(self) -> None:
        if self.dt is not None and not (isinstance(self.dt, Real) and 0 < self.dt < np.inf):
            raise NeurodeployError(f"--dt is {self.dt}. Give a step in seconds, such as 1e-4.")
        if self.reset not in (None, "zero", "subtract"):
            raise NeurodeployError(f"--reset is '{self.reset}'. Choose zero or subtract.")
        if self.reset_delay and not self.reset:
            raise NeurodeployError("--reset-delay needs a rule. Add --reset zero or subtract.")
        if self.exporter is not None:
            check_choice(str(self.exporter).lower(), "--exporter", LIBRARIES)
        if not isinstance(self.lost, Mapping):
            raise NeurodeployError(f"lost is {self.lost!r}. Give a dictionary: {{'v_reset': 0.5}}.")
        for key, value in self.lost.items():
            if str(key).rpartition(".")[2] not in ("reset", "spike_fn"):
                array = np.asarray(0 if value is None else without_tensor(value))
                if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
                    raise NeurodeployError(
                        f"--lost gives {key}={value}. Give a number, true, false or none."
                    )

    def said(self, node: Fields, key: str) -> Any:
        """Returns the user's answer for this node, or None."""
        answer = without_tensor(self.lost.get(f"{node.name}.{key}", self.lost.get(key)))
        if key != "reset" or answer is not None:
            return answer
        return self.reset or (None if self.said(node, "v_reset") is None else "zero")


@dataclass(frozen=True)
class Settled:
    graph: NirGraph
    library: Exporter
    dt_s: float
    options: Options
    is_own: bool  # our export, whose neurons start from zero whatever their v_leak

    def lost(self, node: Fields) -> dict[str, Any]:
        """Returns the values of this node that the file has lost: the user's, or the defaults."""
        values, defaults = {}, self.library.lost.get(node.kind, {})
        if "multi_spike" in node.metadata.get(OWN, {}):  # Our export hands the doubt on.
            defaults = SEVERAL_SPIKES
        for key, default in defaults.items():
            default = default(self.graph, self.dt_s) if callable(default) else default
            values[key] = default if (answer := self.options.said(node, key)) is None else answer
        return values

    @property
    def multi_spike(self) -> tuple[str, ...]:
        """Returns the neurons that, in the user's model, may fire several spikes in a step."""
        nodes = self.graph.of_kind(*SPIKING)
        return tuple(node.name for node in nodes if most_spikes(self.lost(node)).max() > 1)


def most_spikes(lost: Mapping[str, Any]) -> Array:
    """Returns how many spikes the settings allow in a step. A spike_fn is a name, or Sinabs' own
    class or object."""
    if not lost.keys() & SEVERAL_SPIKES:
        return np.ones(1)
    given = lost.get("spike_fn", "MultiSpike")
    name = given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    check_choice(name, "--lost spike_fn", ("SingleSpike", "MultiSpike", "MaxSpike"))
    most = lost.get("max_spikes_per_dt", getattr(given, "max_num_spikes_per_bin", None))
    return np.floor(np.atleast_1d(1 if name == "SingleSpike" else 2**16 if most is None else most))


def parse_lost(texts: Sequence[str]) -> dict[str, Any]:
    """Parses the command line's NAME=VALUE, where several values are separated by commas."""
    lost: dict[str, Any] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise NeurodeployError(f"--lost is '{text}'. Write NAME=VALUE, as in v_reset=0.5.")
        numbers = value.lower().replace("true", "1").replace("false", "0").split(",")
        try:
            lost[key] = np.array(numbers, float)
        except ValueError:
            lost[key] = None if value.lower() == "none" and not key.endswith("reset") else value
    return lost


def settle(graph: NirGraph, options: Options, notes: list[str]) -> Settled:
    """Asks every open question at once, so that nothing is left to guess."""
    refuse_all(problem for node in graph.of_kind(*LEAKY) for problem in _unphysical(node))
    library = _library(graph, options, notes)
    dt_s = _step_length(graph, library, options, notes)
    settled = Settled(graph, library, dt_s or 0, options, graph.metadata.get("writer") == OWN)
    problems = [*_misfits(graph, settled), *_unanswered(graph, settled)]
    if dt_s is None:
        node = graph.of_kind("I", "IF", "Delay", *LEAKY)[0]
        problems.insert(
            0,
            f"Node '{node.name}' ({node.kind}) depends on the length of a step, which the file "
            "does not settle. Give the one used in training with --dt SECONDS (dt=...).",
        )
    refuse_all(problems)
    notes += _assumed(graph, settled)
    return settled


def _library(graph: NirGraph, options: Options, notes: list[str]) -> Exporter:
    if options.exporter:
        return LIBRARIES[options.exporter.lower()]
    if graph.metadata.get("writer") != OWN and LIBRARIES["snntorch"].suspect(graph, options.dt):
        return LIBRARIES["snntorch"]
    neurons = graph.of_kind("IF", *LEAKY)
    kinds = {node.kind for node in graph.nodes.values()}.difference(_PORTS)
    plain = not graph.metadata and not any(node.metadata for node in graph.nodes.values())
    if not neurons or not plain or any(node.array("v_reset", 0).any() for node in neurons):
        return LIBRARIES["nir"]
    suspects = {
        name: each
        for name, each in LIBRARIES.items()
        if each.kinds and kinds <= set(each.kinds) and each.suspect(graph, options.dt)
    }
    if suspects and options.reset and options.dt in (None, 1) and not graph.of_kind(*LEAKY):
        # The rule tells the IF neurons apart: Sinabs' subtract, and Norse's are NIR's own.
        if options.reset == "subtract" and not options.reset_delay:
            notes.append("The file is read as Sinabs'. If it is not, give --exporter nir.")
            return LIBRARIES["sinabs"]
        notes.append("The file is read as NIR's own. If Sinabs wrote it, give --exporter sinabs.")
        return LIBRARIES["nir"]
    if suspects:
        titles = " or ".join(each.title for each in suspects.values())
        raise neurons[0].error(
            f"looks as if {titles} wrote it, whose neurons step differently from NIR's own. Say "
            f"which library wrote the file, with --exporter {next(iter(suspects))} "
            f"(exporter='{next(iter(suspects))}') or another of {', '.join(LIBRARIES)}. With nir, "
            "it follows NIR's own equations."
        )
    return LIBRARIES["nir"]


def _step_length(
    graph: NirGraph, library: Exporter, options: Options, notes: list[str]
) -> float | None:
    timed, integrators = graph.of_kind("I", "IF", "Delay", *LEAKY), graph.of_kind("I", "IF")
    stated = [each["dt"] for each in (graph.metadata, *(n.metadata for n in timed)) if "dt" in each]
    own = library.dt_s(graph)
    if stated:
        values = np.unique(Fields("metadata", "dt", {"dt": np.hstack(stated)}).array("dt"))
        own = float(values[0]) if len(values) == 1 and values[0] > 0 else None
    elif own is None and not graph.of_kind(*LEAKY) and (integrators or not timed):
        own = 1.0 if all((node.array("r") == 1).all() for node in integrators) else None
    counts_steps = library.kinds and own == 1  # so dt changes nothing
    differs = own and options.dt and not np.isclose(own, options.dt, 10 * SLACK, 0)
    if timed and differs and not counts_steps:
        if library.dt_s(graph) or graph.metadata.get("writer") == OWN:
            raise NeurodeployError(
                f"The file was written for a step of dt = {own:g}, so with --dt {options.dt:g} its "
                "neurons would not be the model's. Drop --dt; --bin gives the length of a frame."
            )
        notes.append(f"The graph implies dt = {own:g}, but it runs with the given {options.dt:g}.")
    return options.dt or own


def _unphysical(node: Fields) -> Iterator[str]:
    for key in ("tau_syn", "tau_mem") if node.kind.startswith("Cuba") else ("tau",):
        if (least := node.array(key, infinite=True).min()) <= 0:
            remedy = "Clamp it in the model, and export again."
            yield str(
                node.error(f"has {key} = {least:g}; a time constant must be positive. {remedy}")
            )


def _misfits(graph: NirGraph, settled: Settled) -> Iterator[str]:
    """Yields what shows that the file is not that library's, and answers that nothing asks for."""
    library, known = settled.library, set[str]()
    for node in graph.of_kind("I", "IF", *LEAKY):
        if library.kinds and node.kind not in library.kinds:
            yield str(node.error(f"is nothing that {library.title} writes. Check --exporter."))
        for key, value in settled.lost(node).items():
            if key in _UNSUPPORTED and np.any(value):
                yield str(node.error(_UNSUPPORTED[key]))
        known.update(*((key, f"{node.name}.{key}") for key in settled.lost(node)))
    if settled.is_own and library.kinds:
        yield "neurodeploy wrote this file, and it has lost nothing. Drop --exporter."
    for key in settled.options.lost.keys() - known:
        choices = ", ".join(sorted(known, key=lambda each: ("." in each, each))[:12]) or "nothing"
        yield f"--lost names '{key}', but as a file of {library.title} this has lost {choices}."


def _unanswered(graph: NirGraph, settled: Settled) -> Iterator[str]:
    first: dict[str, Fields] = {}
    for node in graph.nodes.values():
        for key, value in settled.lost(node).items():
            if value is ASK and key not in node.metadata:
                first.setdefault(key, node)
    title = settled.library.title
    for key, node in first.items():
        yield str(node.error(f"comes from the exporter of {title}, which {_QUESTIONS[title, key]}"))


def _assumed(graph: NirGraph, settled: Settled) -> Iterator[str]:
    library, defaults = settled.library, dict[str, None]()
    for node in graph.nodes.values():
        for key, value in settled.lost(node).items():
            is_open = value is not ASK and settled.options.said(node, key) is None
            if is_open and not (key in SEVERAL_SPIKES and settled.options.single_spike):
                defaults[f"{key}={value}"] = None
    if defaults:
        yield (
            f"The exporter of {library.title} leaves values out, so its defaults are taken: "
            f"{', '.join(defaults)}. Give others with --lost."
        )
    if settled.multi_spike and settled.options.single_spike:
        yield (
            "By default Sinabs and Rockpool fire several spikes in a step where a membrane reaches "
            "twice its threshold. This program fires once a step, so calibration and validation "
            "refuse data that gets there. If the model fires once too, give --lost "
            "spike_fn=SingleSpike (Sinabs) or --lost max_spikes_per_dt=1 (Rockpool)."
        )
