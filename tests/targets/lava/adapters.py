"""Stand-ins for lava.proc.embedded_io, which is closed. They run in Lava's Python.

They have the signatures that Intel's examples use, give 24 bits without sign, and can be late.
`adapters.py FOLDER IN OUT` runs the chip's branch of run.py with these latencies.
"""

import sys
from types import SimpleNamespace

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

MODELS = {}


class Adapter(AbstractProcess):
    def __init__(self, shape, late, mask):
        super().__init__(late=late, mask=mask)
        self.inp, self.out = InPort(shape), OutPort(shape)
        MODELS[self] = AdapterModel


@implements(proc=Adapter, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class AdapterModel(PyLoihiProcessModel):
    inp = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)
    held = 0

    def run_spk(self):
        now, mask = self.inp.recv(), self.proc_params["mask"]
        now = now & mask if mask else now != 0
        self.out.send(
            np.zeros(now.shape, np.int32) + (self.held if self.proc_params["late"] else now)
        )
        self.held = now


class Read(AbstractProcess):
    def __init__(self, shape, interval, offset, late):
        super().__init__(interval=interval, offset=offset, late=late)
        self.ref, self.out = RefPort(shape), OutPort(shape)
        MODELS[self] = ReadModel

    def connect_var(self, variable):
        self.ref.connect_var(variable)


@implements(proc=Read, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class ReadModel(PyLoihiProcessModel):
    """Sends a step after it reads, as PilotNet's decoder expects, or else two."""

    ref = LavaPyType(PyRefPort.VEC_DENSE, np.int32)
    out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)
    due = None

    def is_due(self, ago):
        since = self.time_step - 1 - ago - self.proc_params["offset"]
        return since % self.proc_params["interval"] == 0

    def run_spk(self):
        self.due, ago = self.due or {}, 1 + self.proc_params["late"]
        if self.is_due(ago):
            self.out.send(self.due.pop(self.time_step - ago, np.zeros(self.out.shape, np.int32)))

    def post_guard(self):
        return self.is_due(0)

    def run_post_mgmt(self):
        self.due[self.time_step] = self.ref.read() & 0xFFFFFF


def stand_ins(late_in, late_out):
    def flat(shape, num_message_bits=0):
        assert len(shape) == 1
        return Adapter(shape, late_in, -bool(num_message_bits))

    def image(shape, num_message_bits=0):
        assert len(shape) == 3
        return Adapter(shape, late_in, -bool(num_message_bits))

    def back(shape, num_message_bits=0):
        return Adapter(shape, late_out, 2**num_message_bits - 1)

    return SimpleNamespace(
        spike=SimpleNamespace(PyToNxAdapter=flat, PyToN3ConvAdapter=image, NxToPyAdapter=back),
        state=SimpleNamespace(
            Read=lambda shape, interval, offset: Read(shape, interval, offset, late_out),
            ReadConv=lambda shape: Read(shape, 1, 0, late_out),
        ),
    )


class Config(Loihi2SimCfg):
    def __init__(self, select_tag, exception_proc_model_map):
        models = exception_proc_model_map | MODELS
        super().__init__(select_tag=select_tag, exception_proc_model_map=models)
        print("Adapters for", sorted(int(np.prod(each.out.shape)) for each in MODELS))
        MODELS.clear()


if __name__ == "__main__":
    folder, late_in, late_out, every = sys.argv[1], *map(int, sys.argv[2:])
    sys.path.insert(0, folder)
    import run

    sys.exit(run.check(Config, stand_ins(late_in, late_out), every))
