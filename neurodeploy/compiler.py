"""`compile`: a model through the front end, the target's checks and the passes."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.data.batches import Intake
from neurodeploy.data.codings import check_coding
from neurodeploy.data.opening import open_data
from neurodeploy.data.settings import Settings
from neurodeploy.data.usercode import is_reference, load_object
from neurodeploy.errors import NeurodeployError, check_count, refuse_all
from neurodeploy.evaluation.metrics import metric_named
from neurodeploy.events.arrays import ReadOptions, Size, parse_size
from neurodeploy.events.binning import Binning
from neurodeploy.files import PathLike
from neurodeploy.frontend.nir.importer import import_nir
from neurodeploy.frontend.nir.neurons import Timing
from neurodeploy.frontend.nir.reader import from_object, read_nir
from neurodeploy.ir import Array, Graph, Shape
from neurodeploy.ir.verify import verify
from neurodeploy.passes import calibration, quantize
from neurodeploy.passes.readout import choose_readout
from neurodeploy.program import Program, thread_count
from neurodeploy.sim.trace import encode
from neurodeploy.targets.loihi import cores, limits, stock
from neurodeploy.targets.profiles.profile import Profile, load_profile

CALIBRATION_SAMPLES = 128
CALIBRATION_VALUES = 2**28  # of input
log = logging.getLogger(__name__)


@dataclass
class Source:
    """A model as a Network, with what its front end learned."""

    network: Graph
    notes: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)
    likely_steps: int | None = None
    is_integer: bool = False  # already quantized for Loihi, and to be taken as it is


def compile(
    model: Any,
    example: Any = None,
    *,
    calibrate: Any = None,
    target: PathLike = "loihi2",
    weight_bits: int | None = None,
    dt: float | None = None,
    reset: str | None = None,
    reset_delay: bool = False,
    readout: str | None = None,
    weights: PathLike | None = None,
    input_shape: Shape | None = None,
    bin: str | int | None = None,
    sensor: Size | str | None = None,
    frame: Size | str | None = None,
    binary: bool = False,
    polarity: str = "both",
    steps: int | None = None,
    metric: str | None = None,
    coding: str | None = None,
    read_options: ReadOptions | None = None,
) -> Program:
    """Compile an snnTorch module, a NIR graph or file, a netx file or `file.py:name`.

    `example` is what the module's forward takes; only its shape matters. `calibrate` is data of
    shape (samples, steps, ...), or anything else that `validate` takes. See docs/reference.md.
    """
    profile = load_profile(target)
    source = read_source(model, example, Timing(dt, reset, reset_delay), weights, input_shape)
    network = choose_readout(source.network, readout) if readout else source.network
    if metric:
        metric_named(metric)
    if coding:
        check_coding(coding)
    given: dict[str, Any] = {"steps": steps, "metric": metric, "coding": coding}
    settings = replace(source.settings, **{k: v for k, v in given.items() if v is not None})
    binning = _binning(network.input.shape, settings, bin, sensor, frame, binary, polarity)
    settings = replace(settings, binning=binning)
    x = calibration_samples(network, settings, calibrate, read_options)
    source = replace(source, network=network, settings=settings)
    program = build_program(source, profile, weight_bits, x)
    for note in program.notes:
        log.warning("Note: %s", note)
    return program


def to_nir(model: Any, example: Any = None) -> Any:
    """The module as a `nir.NIRGraph`, once it has been shown to give the module's results."""
    from neurodeploy.frontend.torch.capture import capture

    captured = capture(model, example)
    for caveat in captured.caveats:
        log.warning("Other NIR readers will differ: %s", caveat)
    return captured.graph


def build_program(
    source: Source, profile: Profile, weight_bits: int | None, x: Array | None
) -> Program:
    """The passes. `x` is calibration data of shape (samples, steps, ...)."""
    network, settings = source.network, source.settings
    bits = profile.weight_bits if weight_bits is None else weight_bits
    if not isinstance(bits, int | np.integer) or not 2 <= bits <= profile.weight_bits:
        raise NeurodeployError(
            f"--weight-bits is {bits}; {profile.name} takes 2 to {profile.weight_bits}."
        )
    refuse_all([*limits.violations(network, profile), *cores.violations(network, profile, bits)])
    horizon = settings.steps or (source.likely_steps and max(4 * source.likely_steps, 64))
    as_is = source.is_integer and bits >= 8
    options = quantize.Options(int(bits), not profile.programmable_neurons, horizon, as_is)
    measured = None if x is None else calibration.calibrate(network, x, thread_count(None))
    quantized = quantize.quantize(network, options, measured)
    graph = (
        quantized.graph
        if profile.programmable_neurons
        else stock.use_stock_neurons(quantized.graph)
    )
    verify(graph)
    notes = (*source.notes, *quantized.notes, *limits.hardware_notes(graph, profile))
    return Program(network, graph, quantized.scales, profile, int(bits), settings, notes)


def read_source(
    model: Any, example: Any, timing: Timing, weights: PathLike | None, input_shape: Shape | None
) -> Source:
    if input_shape is not None:
        input_shape = tuple(np.ravel(input_shape).tolist())
        for length in input_shape:
            check_count(length, "An axis of --input-shape")
    is_file = isinstance(model, str | Path) and not is_reference(model)
    suffix = Path(model).suffix.lower() if is_file else ""
    if suffix in (".pt", ".pth", ".ckpt", ".ndp"):
        remedy = (
            "It is compiled already."
            if suffix == ".ndp"
            else f"Write: model.py:Net --weights {model}"
        )
        raise NeurodeployError(f"{model} is no model source. {remedy}")
    if suffix == ".safetensors" or (is_file and model in ("regressor", "localizer")):
        return _reference_model(model)
    if is_reference(model):
        model = load_object(str(model))
    if is_file or type(model).__name__ == "NIRGraph":
        if weights:
            raise NeurodeployError("--weights is for a module; this source holds its own.")
        notes: list[str] = []
        if suffix == ".net":
            from neurodeploy.frontend.netx import import_netx

            return Source(import_netx(model, input_shape, notes), notes, is_integer=True)
        graph = read_nir(model) if is_file else from_object(model)
        return Source(import_nir(graph, timing, input_shape, notes), notes)
    if timing.reset or timing.reset_delay:
        raise NeurodeployError(
            "A module states its own reset rule. Drop --reset and --reset-delay."
        )
    from neurodeploy.frontend.torch.capture import capture

    captured = capture(load_module(model, weights), example, input_shape)
    steps = captured.steps if captured.fixed_steps else None
    settings = Settings(steps, static=captured.layout.static)
    return Source(captured.network, captured.notes, settings, captured.steps)


def load_module(model: Any, weights: PathLike | None) -> Any:
    """A module, or `file.py:name`; given weights, a copy of it that holds them."""
    from neurodeploy.frontend.torch.capture import as_module
    from neurodeploy.frontend.torch.running import private_copy
    from neurodeploy.frontend.torch.weights import load_weights

    module = as_module(load_object(str(model)) if is_reference(model) else model)
    if weights:
        with private_copy(module) as module:
            load_weights(module, weights)
    return module


def _reference_model(name: PathLike) -> Source:
    """A trained model is an ordinary module. Its recipe only supplies the settings."""
    from neurodeploy.models.checkpoint import load_model

    model, recipe = load_model(name)
    source = read_source(
        model, np.zeros((2, min(recipe.steps, 12), *recipe.frame)), Timing(), None, None
    )
    binning = None if recipe.coding else recipe.binning
    return replace(source, settings=Settings(recipe.steps, recipe.metric, binning, recipe.coding))


def calibration_samples(
    network: Graph, settings: Settings, given: Any, options: ReadOptions | None = None
) -> Array | None:
    """Evenly spaced samples of the data. A real-valued coding shows its range without any."""
    if given is None and settings.coding in ("phase", "trainable"):
        given = _typical_images(network.input.shape)
    if given is None:
        return None
    answers_last = network.outputs[0].answer != "each"
    intake = Intake(network.input.shape, settings, answers_last, options or ReadOptions())
    data = open_data(given, intake).few(CALIBRATION_SAMPLES, CALIBRATION_VALUES)
    x, _ = data.whole()
    with data.locating(network.input):
        for sample in x:
            encode(network.input, sample[None])
    return x


def _typical_images(shape: Shape) -> Array:
    from neurodeploy.models.generators import scene

    height, width = (1, *shape)[-2:]
    scenes = [scene(seed, max(height, width))[0][:height, :width] for seed in range(15)]
    return np.stack([np.broadcast_to(each, shape) for each in [*scenes, np.ones(1, "f4")]])


def _bin_us(length: str | int) -> int:
    units = {"us": 1, "\u03bcs": 1, "ms": 1e3, "s": 1e6}
    text = f"{length}us" if isinstance(length, int | np.integer) else str(length).casefold()
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(us|\u03bcs|ms|s)\s*", text)
    microseconds = float(found[1]) * units[found[2]] if found else 0.5
    if not microseconds < 1e15 or abs(microseconds - round(microseconds)) > 1e-6:
        raise NeurodeployError(
            f"--bin is '{length}'. Give whole microseconds with a unit, such as 1ms or 500us."
        )
    return round(microseconds)


def _binning(
    shape: Shape,
    settings: Settings,
    length: str | int | None,
    sensor: Any,
    frame: Any,
    binary: bool,
    polarity: Any,
) -> Binning | None:
    changes: dict[str, Any] = {}
    if length is not None:
        changes["bin_us"] = _bin_us(length)
    if sensor is not None:
        changes["sensor"] = parse_size(sensor, "--sensor")
    changes |= {"binary": True} if binary else {}
    changes |= {"polarity": polarity} if polarity != "both" else {}
    if settings.binning:
        return replace(settings.binning, **changes)
    image = (1, *shape)[-3:] if len(shape) in (2, 3) else shape
    size = parse_size(frame, "--frame") or (changes.get("sensor") if len(shape) == 1 else None)
    if size and prod(shape) in (prod(size), 2 * prod(size)):
        image = (prod(shape) // prod(size), size[1], size[0])
    elif frame is not None:
        raise NeurodeployError(
            f"--frame {frame}, with 1 or 2 channels, does not fill an input of shape {shape}."
        )
    could_take_events = settings.steps and not settings.coding and len(image) == 3 and image[0] <= 2
    return Binning(image, **changes) if changes or frame or could_take_events else None
