"""What the user is told about a layer: the notes, and the cause of a refusal."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from neurodeploy.ir import Array, Input
from neurodeploy.neurons.kind import Unit
from neurodeploy.passes.quantizer import grids
from neurodeploy.passes.quantizer.calibration import Calibration
from neurodeploy.passes.quantizer.fitting import Fit
from neurodeploy.passes.quantizer.layer import FloatLayer
from neurodeploy.passes.quantizer.reach import Reach, is_unstable
from neurodeploy.passes.quantizer.self_check import Score
from neurodeploy.support.wording import count_of, first_few

OUTPUTS = {"spikes": "spike counts", "u": "currents", "v": "membranes"}
FEW_LEVELS = 64  # of a real-valued signal


@dataclass(frozen=True)
class Note:
    kind: str
    layer: str
    text: str
    size: float = 0.0  # of the notes of one kind, the largest is the one to show


def shortened(notes: Iterable[Note]) -> list[str]:
    """Returns one line for each kind, however many layers have it."""
    by_kind, lines = defaultdict(list), []
    for note in notes:
        by_kind[note.kind].append(note)
    for alike in by_kind.values():
        worst = max(alike, key=lambda note: note.size)
        others = list(dict.fromkeys(f"'{n.layer}'" for n in alike if n.layer != worst.layer))
        also = f" The like holds for {first_few(others)}." if others else ""
        lines.append(worst.text + also)
    return lines


def on_parameters(fit: Fit, may_fire: bool) -> Iterator[Note]:
    node, arithmetic = fit.layer.node, fit.layer.arithmetic
    if (
        not may_fire
        and fit.node.threshold is not None
        and fit.node.threshold.max() == arithmetic.never
    ):
        yield Note(
            "threshold",
            node.name,
            f"'{node.name}' has a threshold far beyond what its inputs reach. Its membrane would "
            "saturate first, which a run counts.",
        )
    for name, values in node.named(Unit.DECAY).items():
        wanted, kept = values.astype(float), fit.node.parameters[name] / arithmetic.decay_one
        error = np.abs(kept - wanted) / np.maximum(1 - wanted, 1e-12)
        if error[worst := error.argmax()] > 0.01:
            yield Note(
                "decay",
                node.name,
                f"'{node.name}' has the decay {name} = {wanted[worst]:.7g}, which "
                f"{arithmetic.decay_bits} bits cannot hold: it becomes {kept[worst]:.7g}, and "
                f"the leak is {error[worst]:.0%} off. A "
                "longer time step would help.",
                error[worst],
            )


def on_grid(layer: FloatLayer, fit: Fit) -> Iterator[Note]:
    """Yields a note where weights that were trained for quantization did not stay exact."""
    if fit.is_exact or not grids.is_trained(layer):
        return
    if grids.find_steps(layer) is not None:
        cause = "its state has no room for so fine a step"
    elif grids.find_steps(grids.unrestricted(layer)) is None:
        cause = "its inputs have different steps, and a layer has one scale"
    elif not layer.arithmetic.channel_scales:
        cause = f"each channel has its own step, and {_one_scale(layer)}"
    else:
        cause = "each channel has its own step, and other layers read its state at one scale"
    name = layer.node.name
    yield Note(
        cause, name, f"The weights into '{name}' lie on a grid, but are rounded again: {cause}."
    )


def on_channels(fit: Fit, live: Array) -> Iterator[Note]:
    """Yields a note on the channels that are still coarse."""
    layer, coarse = fit.layer, np.flatnonzero(fit.coarse_channels() & live)
    if not len(coarse):
        return
    if not layer.arithmetic.channel_scales:
        cause = _one_scale(layer).capitalize()
    elif layer.read:
        cause = "Its state is read, so it has one scale; a layer that gives only spikes has more"
    else:
        cause = "Their state has no room for a finer scale"
    name, kind = layer.node.name, "channel" if len(layer.node.shape) > 1 else "neuron"
    yield Note(
        cause,
        name,
        f"In '{name}', the weights of {count_of(len(coarse), kind)} "
        f"({first_few(map(str, coarse), 8)}) are so much smaller than the others' that they keep "
        f"only a few bits. {cause}. Check their effect with validate, on labelled data.",
        len(coarse),
    )


def on_check(fit: Fit, score: Score, mended: bool) -> Iterator[Note]:
    name = fit.node.name
    if score.is_notable:
        text = f"'{name}' is coarser than its bits allow: its {_distance(score)}."
        yield Note("coarse", name, text, score.error)
    if mended and score.overflowed > 1:
        yield Note(
            "range",
            name,
            f"To stay precise on weak input, '{name}' holds states only up to "
            f"{fit.layer.headroom / fit.scale.min():.3g}, so strong input may overflow, which a "
            "run reports. With --calibrate it gets the range that your data needs.",
        )


def refusal(layer: FloatLayer, score: Score, reach: Reach, data: Calibration | None) -> str:
    name, tried = layer.node.name, "the calibration data" if data else "probe input"
    found = f"On {tried} its {_distance(score)}." if score.error else "Even weak input overflows."
    for feed in layer.feeds:
        is_real = data and isinstance(feed.origin, Input) and not data.is_whole
        if data and is_real and data.ordinary_peak * feed.source_scale < FEW_LEVELS:
            return (
                f"Layer '{name}' cannot get its input at one scale: some values reach "
                f"{data.peak:.3g}, and most stay below {data.ordinary_peak:.3g}. {found} Bring the "
                "inputs to a like range, and the weights with them."
            )
    state = max(reach.u.max(), (reach.v if layer.needs_all_of_v else reach.swing).max())
    sizes = [f"its state {'reaches' if data else 'may reach'} {state:.3g}"]
    if layer.node.threshold is not None:
        sizes.append(f"its threshold is {layer.node.threshold.max():.3g}")
    if weights := [f.ordinary_peak * f.source_scale for f in layer.feeds if f.peak]:
        sizes.append(f"its ordinary weights are at most {min(weights):.3g}")
    if layer.has_outliers:
        sizes.append(
            f"an outlier weight is {max(f.peak * f.source_scale for f in layer.feeds):.3g}"
        )
    remedy = "Bound its largest weights" if layer.has_outliers else "Shorten its time constants"
    remedy = "Keep its couplings in their stable range" if is_unstable(layer.node).any() else remedy
    remedy += ", or shorten its samples" if data else ", or compile with --calibrate"
    remedy += f", or use --target {layer.target.finer}" if layer.target.finer else ""
    bits = layer.arithmetic.state_bits
    return f"Layer '{name}' does not fit {bits} bits: {', '.join(sizes)}. {found} {remedy}."


def _one_scale(layer: FloatLayer) -> str:
    finer = layer.target.finer and f", where --target {layer.target.finer} has one for each channel"
    return f"a layer of this target has one scale{finer or ''}"


def _distance(score: Score) -> str:
    return (
        f"{OUTPUTS.get(score.output, 'states')} are {score.error:.1%} off, where rounding its "
        f"weights and decays explains {score.explained:.1%}"
    )
