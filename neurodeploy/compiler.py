"""`compile`: a model through the front end, the target's checks and the passes."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from neurodeploy.data.batches import Data
from neurodeploy.data.intake import Intake
from neurodeploy.data.long_frames import excerpted
from neurodeploy.data.opening import open_data
from neurodeploy.data.scenes import typical_images
from neurodeploy.data.settings import InputOptions, Settings
from neurodeploy.errors import (
    NeurodeployError,
    TooLarge,
    printable_record,
    refuse_all,
    taken_options,
)
from neurodeploy.events.arrays import ReadOptions, Size
from neurodeploy.files import PathLike
from neurodeploy.frontend.sources import Source, read_source
from neurodeploy.ir import Array, Graph, Shape
from neurodeploy.ir.verify import verify
from neurodeploy.passes import quantize
from neurodeploy.passes.multi_spike import multi_spike_problem, multi_spikes
from neurodeploy.passes.quantizer.calibration import Calibration
from neurodeploy.passes.readout import choose_readout, keep_outputs, name_outputs
from neurodeploy.passes.weight_bits import WeightBits, with_bits
from neurodeploy.program import Program
from neurodeploy.sim.session import thread_count
from neurodeploy.sim.trace import encode
from neurodeploy.support.history import Provenance, chosen, command
from neurodeploy.support.progress import progress
from neurodeploy.target import Target, load_target

CALIBRATION_SAMPLES = 128
CALIBRATION_VALUES = 2**28  # of input
TELLING_STEPS = 8  # A shorter length too often equals a later array's number of samples by chance.
log = logging.getLogger(__name__)
log.addFilter(printable_record)  # notes hold the names in a file


@progress("Compiling")
def compile(
    model: Any,
    example: Any = None,
    *,
    calibrate: Any = None,
    target: PathLike = "loihi2",
    weight_bits: WeightBits = None,
    dt: float | None = None,
    reset: str | None = None,
    reset_delay: bool = False,
    exporter: str | None = None,
    lost: Mapping[str, Any] | None = None,
    readout: str | None = None,
    outputs: Sequence[int | str] | None = None,
    output_names: Sequence[str] | None = None,
    weights: PathLike | None = None,
    input_shape: Shape | None = None,
    layout: str | None = None,
    from_rest: bool = False,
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
    """Compiles a spiking PyTorch module, a NIR graph or file, a netx file or `file.py:name`.

    `example` is what the module's forward takes; only its shape matters. `calibrate` is data of
    shape (samples, steps, ...), or anything else that `validate` takes. See docs/reference.md.
    """
    line = command("compile", model, **chosen(compile, locals()))
    device = load_target(target)
    if read_options and calibrate is None:
        taken_options(vars(read_options), ("sensor",), "compile without --calibrate")
    inputs = InputOptions(steps, metric, coding, bin, sensor, frame, binary, polarity)
    source = read_source(
        model,
        example,
        weights=weights,
        input_shape=input_shape,
        layout=layout,
        from_rest=from_rest,
        dt=dt,
        reset=reset,
        reset_delay=reset_delay,
        exporter=exporter,
        lost=lost,
    )
    if source.single_spike and any(device.refusals(device.arranged(source.network))):
        source = replace(source.single_spike(), name=source.name)
    network = source.network if outputs is None else keep_outputs(source.network, outputs)
    network = choose_readout(network, readout) if readout else network
    network = network if output_names is None else name_outputs(network, output_names)
    network, bits = with_bits(network, device, weight_bits, device.weight_bits)
    settings = inputs.over(source.settings, network.input.shape)
    data = _calibration_data(network, settings, calibrate, read_options)
    x = calibration_samples(network, settings, data)
    several = Counter[str]()
    for batch in x or ():
        several.update(multi_spikes(network, source.multi_spike, batch, thread_count(None)))
    if several:
        raise NeurodeployError(multi_spike_problem(several))
    # A module takes all its steps at once, so it is not run for the whole of a long recording.
    longest, checked = (
        max((each.shape[1] for each in batches), default=0)
        for batches in (x or (), excerpted(x or ()))
    )
    source = source.checked_at(settings.steps or 0, checked)
    settings = (
        settings.shown(longest) if x and len(x) == 1 and longest >= TELLING_STEPS else settings
    )
    program = build_program(replace(source, network=network, settings=settings), device, bits, x)
    if misfits := list(device.misfits(program.integers, bits, settings)):
        raise TooLarge(misfits, str(target))
    for note in program.notes:
        log.warning("Note: %s", note)
    return program.made_by(Provenance(line, None if data is None else data.described()))


@progress("Capturing the model")
def to_nir(model: Any, example: Any = None) -> Any:
    """Returns the module as a `nir.NIRGraph`, which was checked against the module's results."""
    from neurodeploy.frontend.torch.capture import Capture
    from neurodeploy.targets.nir.export import export_nir

    captured = Capture(model, example)
    graph, caveats = export_nir(captured.network)
    for note in captured.notes:
        log.warning("Note: %s", note)
    if captured.is_static:
        log.warning("Note: Give the graph the same input for %d steps.", captured.fixed_steps)
    for caveat in caveats:
        log.warning("Other NIR readers will differ: %s", caveat)
    return graph


def build_program(
    source: Source,
    target: Target,
    bits: int,
    x: list[Array] | None,
    calibration: Calibration | None = None,
) -> Program:
    """Runs the passes, whatever the size. `x` is what `calibration_samples` gives."""
    network, settings = target.arranged(source.network), source.settings
    refuse_all(target.refusals(network))
    horizon = settings.steps or (source.likely_steps and max(4 * source.likely_steps, 64))
    as_is = source.is_integer and all((p.bits or bits) >= 8 for _, p in network.projections())
    options = quantize.Request(target, bits, horizon, as_is, calibration=calibration)
    quantized = quantize.quantize(network, options, x, thread_count(None))
    integers, scales = target.lowered(quantized.graph, quantized.scales)
    verify(integers)
    notes = (*source.notes, *quantized.notes)
    return Program(
        quantized.network,
        quantized.network,
        integers,
        scales,
        target,
        bits,
        settings,
        notes,
        name=source.name,
        calibrated=x is not None,
        checked_steps=source.checked_steps,
        layout=source.layout,
        source_notes=tuple(source.notes),
        multi_spike=tuple(name for name in source.multi_spike if name in network.by_name),
    )


def calibration_samples(
    network: Graph, settings: Settings, given: Any, options: ReadOptions | None = None
) -> list[Array] | None:
    """Returns samples from all over the data, in a batch for each length."""
    if (data := _calibration_data(network, settings, given, options)) is None:
        return None
    data = data.few(CALIBRATION_SAMPLES, CALIBRATION_VALUES)
    batches = [x for x, _ in data.groups()]
    with data.locating(network.input):
        for sample in (sample for x in excerpted(batches) for sample in x):
            encode(network.input, sample[None])
    return batches


def _calibration_data(
    network: Graph, settings: Settings, given: Any, options: ReadOptions | None
) -> Data | None:
    """Opens the data. A real-valued coding shows its range without any."""
    if given is None and settings.coding in ("phase", "trainable"):
        given = typical_images(network.input.shape)
    if given is None:
        return None
    return open_data(given, Intake.of(network, settings, options), split="train")
