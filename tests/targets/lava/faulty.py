"""Runs in Lava's Python. Prints, as JSON, what the walk finds in graphs that Lava has built:
one for each fault that no lowering of ours makes any more, and one for each folder given."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

sys.path.insert(0, sys.argv[1])

import walk
from lava.magma.core.run_configs import Loihi2HwCfg, Loihi2SimCfg
from lava.proc.conv.process import Conv
from lava.proc.dense.process import Dense
from lava.proc.io import sink, source
from lava.proc.lif.process import LIF, LIFReset
from network import Network, connect, run_config, sending


def lif(shape=(2,), process=LIF, **arguments):
    return process(shape=shape, **{"du": 4095, "dv": 0, "vth": 1} | arguments)


def dense(inputs=2, **arguments):
    return Dense(weights=np.full((2, inputs), 2), **arguments)


def conv(*weights):
    return Conv(weight=np.reshape(weights, (2, 1, 1, 1)), input_shape=(1, 1, 1))


CHAINS = {
    "sound": [conv(-256, 254), lif((1, 1, 2)), dense(), lif(process=LIFReset, reset_interval=4)],
    "bias from the host": [source.RingBuffer(data=np.ones((2, 1))), lif()],
    "interval of 100": [dense(), lif(process=LIFReset, reset_interval=100)],
    "connection into connection": [dense(), dense(), lif()],
    "flat neurons": [conv(2, 2), lif()],
    "message bits": [dense(), lif(), dense(num_message_bits=24), lif()],
    "wide kernel": [conv(508, 2), lif((1, 1, 2))],
    "odd kernel": [conv(-2, 3), lif((1, 1, 2))],
    "vth array": [dense(), lif(vth=np.array([1, 2]))],
    "vth of a readout": [dense(), lif(vth=131072)],
    "dv of a pool": [dense(), lif(dv=4096)],
    "wide sum": [dense(9000), lif()],
    "exponent": [dense(weight_exp=7), lif()],
    "inputs": [dense(25344), lif()],
}
found = {}
for name, chain in CHAINS.items():
    for process in chain:
        process.layer = name
    for one, other in pairwise(chain):
        connect(sending(one), other.in_ports.members[0])
    for port in chain[0].in_ports:
        source.RingBuffer(data=np.ones((*port.shape, 1))).s_out.connect(port)
    found[name] = walk.walk(chain, {}, (0, 2), stock=name != "wide sum")

for folder in sys.argv[1:]:
    network = Network(path=Path(folder) / "network.npz")
    found[Path(folder).name] = walk.walk_to_chip(network, run_config(network, Loihi2HwCfg))
network = Network()
found["tag"] = walk.walk_to_chip(network, run_config(network, Loihi2SimCfg))
network.out.connect(sink.RingBuffer(shape=network.out.shape, buffer=1).a_in)
found["no adapter"] = walk.walk_to_chip(network, run_config(network, Loihi2HwCfg))
print(json.dumps({name: verdict.lines() for name, verdict in found.items()}))
