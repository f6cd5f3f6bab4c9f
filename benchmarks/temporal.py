"""Adaptive neurons and learned delays on spoken digits: accuracy, flash and speed.

    PYTHONPATH=examples python benchmarks/temporal.py train64.npz test64.npz

The trained weights are kept in --folder, so only the first run trains.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import microcontroller_board as board
import numpy as np
import torch
from delay_net import delay_net
from spoken_digits import adaptive_net, train
from timing import side_by_side

import neurodeploy as nd
from neurodeploy.ir import Graph, Node, Population
from neurodeploy.neurons.kind import Unit
from neurodeploy.neurons.lif import Lif
from neurodeploy.targets.c.code_size import code_bytes
from neurodeploy.targets.c.source import CSource

BACKENDS = "reference", "onnx", "c", "lava"


def plain(program: nd.Program, x: np.ndarray) -> nd.Program:
    """Returns LIF neurons with the same synapses and no delays, which fire as often."""

    def spikes(graph: Graph, name: str) -> float:
        return float(
            replace(program, integers=graph).run(x, record=True).records[name].spikes.mean()
        )

    def with_node(graph: Graph, node: Node) -> Graph:
        return replace(graph, nodes=tuple(node if n.name == node.name else n for n in graph.nodes))

    graph = original = program.integers
    for node in original.populations:
        if node.threshold is None:
            continue
        beta = (
            node.beta
            * Unit.DECAY.one(graph.arithmetic)
            // node.kind.parameters["beta"].one(graph.arithmetic)
        )
        inputs = tuple(replace(each, delay=0, delays=None) for each in node.inputs)
        lif: Population = replace(node, kind=Lif(), inputs=inputs).having(beta=beta)
        wanted = spikes(original, node.name)
        levels = [
            (node.threshold * gain // 64 * 64).astype(np.int32)
            for gain in 1.1 ** np.arange(-12, 16)
        ]
        tried = [with_node(graph, lif.having(threshold=each)) for each in levels]
        graph = min(tried, key=lambda each: abs(spikes(each, node.name) - wanted))
    return replace(program, integers=graph)


def report(model: torch.nn.Module, calibration: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    tensor = torch.from_numpy(x).float()
    print(f"  PyTorch: {(model(tensor).argmax(1).numpy() == y).mean():.2%}")
    weights = sum(
        p.numel() for name, p in model.named_parameters() if p.ndim > 1 and name.endswith("weight")
    )
    for bits in 4, 8:
        program = nd.compile(model, tensor[:1], calibrate=calibration, weight_bits=bits)
        found = program.run(x)
        same = all(np.array_equal(program.run(x[:4], each).raw, found.raw[:4]) for each in BACKENDS)
        code = code_bytes(CSource.of(program.integers, program.settings))
        with tempfile.TemporaryDirectory() as folder:
            program.export("c", folder)
            linked = board.linked_sizes(Path(folder))[0]
        print(
            f"  {bits} bits: {(found.output[:, -1].argmax(1) == y).mean():.2%}; the same integers "
            f"on {', '.join(BACKENDS)}: {same}; flash {linked:,} bytes, and beside the code "
            f"{(linked - code) / weights:.2f} for each weight"
        )
    twin = plain(program, x[:20])
    for count in 1, len(x):
        part, frames = x[:count], tensor[:count]
        calls = {
            "PyTorch": lambda frames=frames: model(frames),
            "simulator": lambda part=part: program.run(part, threads=1),
            "plain LIF": lambda part=part: twin.run(part, threads=1),
        }
        theirs, ours, lif = (each.seconds for each in side_by_side(calls).values())
        print(
            f"  {count} recordings: {ours * 1e3:.2f} ms, {theirs / ours:.1f} times as fast as "
            f"PyTorch, and {ours / lif:.2f} times the time of plain LIF"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=np.load)
    parser.add_argument("test", type=np.load)
    parser.add_argument("--folder", type=Path, default=Path("build/digits"))
    given = parser.parse_args()
    torch.set_num_threads(1)
    x, y = given.train["x"], given.train["y"]
    for name, make in {"adaptive": adaptive_net, "delay": delay_net}.items():
        torch.manual_seed(0)
        model, file = make(x.shape[2]), given.folder / f"{name}.pt"
        if not file.exists():
            train(model, x, y)
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(model.state_dict(), file)
        model.load_state_dict(torch.load(file))
        print(f"The {name} network")
        with torch.no_grad():
            report(model.eval(), x[::10], given.test["x"], given.test["y"])


if __name__ == "__main__":
    main()
