"""Holds the graph that Lava has built, and not the file that it came from, to chip.py's rules."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import chip

VARIABLES = "du dv vth bias_mant bias_exp v weight weights groups stride padding dilation"


def walk(parts: list[Any], models: dict[Any, type], input_range: Any, stock: bool) -> chip.Standing:
    """Returns where a network's processes, each with its `layer`, stand on the chip's way."""
    place = {process: index for index, process in enumerate(parts)}
    described = []
    for process in parts:
        arguments = dict(process.proc_params._parameters)
        arguments |= {var.name: var.init for var in process.vars if var.name in VARIABLES.split()}
        takes, gives = process.in_ports.members, process.out_ports.members
        senders = [each.process for port in takes for each in port.get_src_ports()]
        described.append(
            chip.Part(
                type(process).__name__,
                process.layer,
                takes[0].shape if takes else (),
                gives[0].shape if gives else (),
                arguments,
                [place.get(each, chip.INPUT) for each in senders],
                models[process].__name__ if process in models else None,
                **getattr(process, "placed", {}),
            )
        )
    return chip.walk(described, input_range, stock)


def walk_to_chip(network: Any, config: Any) -> chip.Standing:
    """Does the same, with what lies around a network that is about to run on a chip."""
    verdict = walk(network.parts, network.models, network.input_range, network.facts["stock"])
    found, inside = list(verdict.obstacles), {network, *network.parts}
    for process in network.parts:
        ports = [each for port in process.in_ports for each in port.get_src_ports()]
        ports += [each for port in process.out_ports for each in port.get_dst_ports()]
        for other in {port.process for port in ports} - inside:
            if not (name := type(other).__name__).endswith("Adapter"):
                problem, remedy = f"a {name} is wired straight to it", "Put an adapter between."
                found.append(chip.Obstacle(process.layer, problem, chip.SHOWN, remedy))
    if config.select_tag:
        problem = "its select_tag may choose the CPU's models"
        found.append(chip.Obstacle("the configuration", problem, chip.INFERRED, "Give no tag."))
    return replace(verdict, obstacles=found)
