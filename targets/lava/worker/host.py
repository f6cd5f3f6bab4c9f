"""Processes on the host that take frames from a file or a pipe, and write signals to one."""

from __future__ import annotations

import os
from typing import Any

import custom
import numpy as np
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess


class Frames(AbstractProcess):
    def __init__(self, *, size: int, file: int) -> None:
        super().__init__(file=file)
        self.s_out = OutPort((size,))


@custom.cpu_model(Frames)
class FramesModel(PyLoihiProcessModel):
    s_out = LavaPyType(PyOutPort.VEC_DENSE, np.int32)
    file: Any = None

    def run_spk(self) -> None:
        self.file = self.file or os.fdopen(self.proc_params["file"], "rb")
        self.s_out.send(np.frombuffer(self.file.read(4 * self.s_out.shape[0]), np.int32))


class SpikeRecorder(AbstractProcess):
    """Takes a message at step `first` and every `interval` after, and writes it as int32 in
    PyTorch's order. Reading a RingBuffer back would take 80 microseconds for each value."""

    def __init__(self, *, shape: Any, file: int, first: int = 1, interval: int = 1) -> None:
        super().__init__(file=file, first=first, interval=interval)
        self.a_in = InPort(shape)


@custom.cpu_model(SpikeRecorder)
class RecorderModel(PyLoihiProcessModel):
    a_in = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    file: Any = None

    def run_spk(self) -> None:
        since = self.time_step - self.proc_params["first"]
        if since >= 0 and since % self.proc_params["interval"] == 0:
            self.file = self.file or os.fdopen(self.proc_params["file"], "wb")
            self.file.write(self.a_in.recv().astype(np.int32).T.tobytes())
            self.file.flush()


def record(port: Any, models: dict[Any, type], file: int, **when: int) -> None:
    recorder = SpikeRecorder(shape=port.shape, file=file, **when)
    port.connect(recorder.a_in)
    models[recorder] = RecorderModel


def tap(variable: Any, models: dict[Any, type], shift: int) -> Any:
    """Returns a port for the CPU that sends the variable at every step, one step late."""
    process = custom.Tap(variable=variable, shift=shift)
    models[process] = custom.TapModel
    return process.s_out
