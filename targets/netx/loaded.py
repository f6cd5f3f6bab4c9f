"""The Lava processes that netx builds from a chain, for the verdict."""

import numpy as np

from neurodeploy.ir import Conv
from neurodeploy.targets.loihi import parts
from neurodeploy.targets.loihi.chip import INPUT, Part
from neurodeploy.targets.loihi.widths import DECAY_ONE
from neurodeploy.targets.netx.chain import NetxLayer


def parts_of(layers: list[NetxLayer], interval: int) -> list[Part]:
    found: list[Part] = []

    def add(part: Part, *sources: int) -> int:
        part.sources += sources
        found.append(part)
        return len(found) - 1

    sender = INPUT
    for layer in layers:
        name, synapses, exponent = layer.name, layer.synapses, layer.unit - 1
        if isinstance(synapses, Conv):
            connection = parts.convolution(name, synapses, exponent, 0)
        else:
            connection = parts.matrix(name, synapses.weight.astype(np.int16), exponent, 0)
        neurons = parts.lif(
            name,
            connection.gives,
            "",
            du=DECAY_ONE - 1 - layer.alpha,
            dv=DECAY_ONE - layer.beta,
            vth=layer.threshold,
            bias_mant=layer.own_bias,
            bias_exp=6,
            reset_interval=interval,
        )
        sender = add(neurons, add(connection, sender))
        if layer.recurrent is not None:
            loop = parts.matrix(name, layer.recurrent.astype(np.int16), exponent, 0)
            neurons.sources.append(add(loop, sender))
            add(Part("Reset", name, (), (), {}))
    return found
