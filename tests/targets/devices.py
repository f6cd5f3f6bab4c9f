"""Programs and recordings for the exports that take raw events."""

from dataclasses import replace

import numpy as np
import torch
from recordings import random_events
from snn_models import leaky, lively
from torch import nn

import neurodeploy as nd


def binned_program():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(96, 9), leaky(0.8), nn.Linear(9, 3))
    return nd.compile(lively(model), torch.zeros(1, 2, 6, 8), bin="1ms", sensor="16x12")


def with_settings(program, **changes):
    return replace(program, settings=replace(program.settings, **changes))


def with_output(program, **changes):
    outputs = (replace(program.integers.outputs[0], **changes),)
    return replace(program, integers=replace(program.integers, outputs=outputs))


def with_input(program, **changes):
    first, *others = program.integers.nodes
    graph = replace(program.integers, nodes=(replace(first, **changes), *others))
    return replace(program, integers=graph)


def troubled_events(far_us):
    """Events with bursts, bad fields, wild times, and a clock that restarts as far as `far_us`."""
    starts = [far_us - 9000, 5_000_000, 5_300_000, 0, 2**50, -far_us + 1]
    events = np.concatenate([random_events(120, 8000, start_us=t, seed=t % 7) for t in starts])
    events[30:45] = events[30]  # a burst
    events["t"][[10, 130, 260, 390, 391, 500, -1]] = 0, 2**40, 9**8, 2**63 - 1, -(2**63), -7, 9**12
    events["x"][[5, 200]], events["y"][[6, 201]] = (-1, 16), (2**31 - 1, 12)
    events["p"][[7, 8]] = 7, -1
    return events


def streamed(program, events, sensor, live):
    """Returns a stream, and its readouts' times and values. A live one gets events one by one."""
    stream, times, values = program.stream(sensor=sensor, live=live, allow_overflow=True), [], []
    for chunk in [*np.split(events, len(events) if live else 1), None]:
        values.append(stream.flush() if chunk is None else stream.push(chunk))
        times.append(stream.last.t_us)
    return stream, np.concatenate(times), np.concatenate(values)
