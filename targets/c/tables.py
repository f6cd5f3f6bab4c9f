"""Weights and parameters, packed as the runtime's structs describe them."""

from dataclasses import dataclass, field, replace

import numpy as np

from neurodeploy.ir import Array, Conv, Dense, OneToOne, Projection, Sparse, Window, spread
from neurodeploy.sim.memory import by_source, dense_in_memory, in_memory_order
from neurodeploy.targets.c.text import Constant, StructFields

SHORTEST_PERIOD = 32  # of a layer's parameters, so that the neurons' inner loop is worth entering
FORMS = {2: {"PAIRS"}, 4: {"NIBBLES"}, 8: {"BYTES"}, 16: {"BYTES", "HIGH_BYTES"}}  # by the bits
KERNEL_BYTES = 700  # that pairs or lists must save, since each brings its own code
LISTED = 0.8  # of the columns' bytes, below which lists are worth their slower sums


@dataclass
class Constants:
    """The constants of one layer. Each method adds those that one struct needs."""

    constants: list[Constant] = field(default_factory=list)
    forms: set[str] = field(default_factory=set)  # of its matrices

    def add(self, kind: str, name: str, value: Array | StructFields) -> str:
        self.constants.append(Constant(kind, name, value))
        return name

    def table(self, name: str, values: Array) -> StructFields:
        low, high = (int(values.min()), int(values.max())) if values.size else (0, 0)
        bits = next(bits for bits in (0, 1, 2, 4, 8, 16, 32) if high - low < 2**bits)
        fields = values.ravel().astype(np.int32) - low
        words = self.add("uint32_t", name, _packed(fields, bits)) if bits else "NULL"
        return {"words": words, "bits": bits, "low": low}

    def matrix(self, name: str, rows: Array, gain: int) -> StructFields:
        """Adds the weights `rows` (inputs, neurons), and returns the fields of their matrix."""
        low, high = int(rows.min(initial=0)), int(rows.max(initial=0))
        bits = next(bits for bits in FORMS if high - low < 2**bits)
        packed = bits if _bytes(rows, 4) - _bytes(rows, bits) > KERNEL_BYTES else max(bits, 4)
        size = _bytes(rows, packed)
        most = min(LISTED * size, size - KERNEL_BYTES)
        if np.count_nonzero(rows) < most:  # An entry takes a byte or more.
            lists = Constants()
            lists._lists(name, rows, bits, low)
            if sum(each.bytes for each in lists.constants) < most:
                self.constants += lists.constants
                self.forms.add("LISTS")
                layout = {"words": f"&{name}", "bits": bits, "columns": 0, "stride": 1}
                return layout | {"low": low, "gain": gain}
        self.forms |= FORMS[packed]
        words = _columns(rows, packed, low)
        return {
            "words": self.add("uint32_t", name, words),
            "bits": packed,
            "columns": -(-rows.shape[1] // 4),
            "stride": len(words) // len(rows),
            "low": low,
            "gain": gain,
        }

    def _lists(self, name: str, rows: Array, bits: int, low: int) -> None:
        width = max(2 * bits, 8)
        inputs, neurons = np.nonzero(rows)
        is_first = np.diff(inputs, prepend=-1) > 0
        longest, gaps = (
            2 ** (width - bits) - 1,
            np.where(is_first, neurons, np.diff(neurons, prepend=0)),
        )
        bridges = np.maximum(gaps - 1, 0) // longest
        ends = np.cumsum(bridges + 1)
        entries = np.full(max(ends.max(initial=0), 1), longest << bits | -low, np.uint32)
        entries[ends - 1] = (
            gaps - bridges * longest << bits | rows[inputs, neurons].astype(int) - low
        )
        starts = np.append(0, ends)[inputs.searchsorted(np.arange(len(rows) + 1))]
        words = self.add("uint32_t", f"{name}_entries", _packed(entries, width))
        tables: StructFields = {"starts": self.table(f"{name}_starts", starts)}
        self.add("nd_lists", name, tables | {"entries": {"words": words, "bits": width, "low": 0}})

    def projection(self, name: str, projection: Projection, source: int, target: int) -> str:
        """Adds a projection between layers of these orders. Returns the struct's type."""
        synapses, weight = projection.synapses, projection.synapses.weight
        gain, weights = 2 ** max(projection.exponent, 0), f"{name}_weights"
        fields: StructFields
        if isinstance(synapses, Dense):
            rows = dense_in_memory(synapses, source, target).T
            kind, fields = "nd_matrix", self.matrix(weights, rows, gain)
        elif isinstance(synapses, OneToOne):
            table = self.table(weights, in_memory_order(weight, target))
            kind, fields = "nd_diagonal", {"weights": table, "gain": gain}
        elif (
            isinstance(synapses, Conv)
            and synapses.groups == len(weight) == synapses.window.image[0]
        ):
            table = self.table(weights, weight.transpose(1, 2, 3, 0))
            fields = {"window": window_fields(synapses.window), "weights": table, "gain": gain}
            kind = "nd_channelwise"
        elif isinstance(synapses, Conv):
            groups, outs = synapses.groups, len(weight) // synapses.groups
            rows = weight.reshape(groups, outs, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
            matrix = self.matrix(weights, rows.reshape(-1, outs), gain)
            fields = {"window": window_fields(synapses.window), "matrix": matrix, "groups": groups}
            kind, fields = "nd_convolution", fields | {"ins": weight.shape[1], "outs": outs}
        else:
            starts, targets, listed = by_source(synapses, source, target)
            kind = "nd_synapses"
            fields = {
                "starts": self.table(f"{name}_starts", starts),
                "targets": self.table(f"{name}_targets", targets),
                "weights": self.table(weights, listed),
                "gain": gain,
            }
        self.add(kind, name, fields)
        return kind

    def delays(self, name: str, steps: Array) -> StructFields:
        """Adds a table whose fields may lie in two words, and so has a spare word at its end."""
        low, flat = int(steps.min()), steps.ravel()
        bits = max(int(flat.max() - low).bit_length(), 1)
        digits = ((flat - low)[:, None] >> np.arange(bits) & 1).astype(np.uint8).ravel()
        octets = np.packbits(np.pad(digits, (0, -len(digits) % 32 + 32)), bitorder="little")
        words = self.add("uint32_t", name, octets.view("<u4").astype(np.uint32))
        return {"words": words, "bits": bits, "low": low}

    def line(self, name: str, projection: Projection, order: int, slots: int) -> None:
        """Adds a line that delays each value of a signal, whose ring has so many slots."""
        delays = self.delays(f"{name}_delays", in_memory_order(projection.steps, order))
        self.add("nd_line", name, {"delays": delays, "size": len(projection.steps), "slots": slots})

    def delayed(self, name: str, projection: Projection, source: int, target: int) -> int:
        """Adds synapses with delays of their own. Returns how many steps' sums they keep."""
        synapses, steps = projection.synapses, projection.steps - projection.delay
        timing, is_dense = replace(synapses, weight=steps), isinstance(synapses, Dense)
        shares = is_dense and steps.shape[1] == 1
        starts = targets = np.zeros(0, np.int32)
        if isinstance(synapses, Dense):
            weights = dense_in_memory(synapses, source, target).T
            steps = dense_in_memory(Dense(steps), 1 if shares else source, target).T
        else:
            assert isinstance(synapses, Sparse) and isinstance(timing, Sparse)
            starts, targets, weights = by_source(synapses, source, target)
            steps = by_source(timing, source, target)[2]
        tables = {"starts": starts, "targets": targets, "weights": weights}
        fields: StructFields = {k: self.table(f"{name}_{k}", v) for k, v in tables.items()}
        fields |= {
            "delays": self.delays(f"{name}_delays", steps),
            "is_dense": int(is_dense),
            "shares_delays": int(shares),
            "inputs": synapses.size_in,
            "outputs": synapses.size_out,
            "slots": int(steps.max()) + 1,
            "gain": 2 ** max(projection.exponent, 0),
        }
        self.add("nd_delayed", name, fields)
        return fields["slots"]


def cell_rows(parameters: list[Array], size: int, channels: int) -> Array:
    """Returns a row of parameters for each neuron, up to where they repeat."""
    values = repeating(parameters, size, channels)
    return np.tile(values, -(-min(SHORTEST_PERIOD, size) // values.shape[1])).T


def repeating(parameters: list[Array], size: int, channels: int) -> Array:
    """Returns (parameters, period): their values in memory order, up to where they all repeat."""
    values = in_memory_order(
        np.array([spread(each, size) for each in parameters], np.int32), channels
    )
    for period in 1, channels:
        if (values[:, period:] == values[:, :-period]).all():
            return values[:, :period]
    return values


def window_fields(window: Window) -> StructFields:
    columns = zip(
        window.image[1:],
        window.kernel,
        window.stride,
        window.padding,
        window.dilation,
        window.out,
        strict=True,
    )
    y, x = ([int(each) for each in axis] for axis in columns)
    return {"y": y, "x": x, "channels": window.image[0]}


def _bytes(rows: Array, bits: int) -> int:
    """Returns the size of a matrix in columns, where each row fills whole words."""
    return len(rows) * -(-rows.shape[1] * min(bits, 8) // 32) * 4 * max(bits // 8, 1)


def _columns(rows: Array, bits: int, low: int) -> Array:
    in_byte = max(8 // bits, 1)
    # Modulo 2**16, which every field is below.
    fields = np.pad(rows, [(0, 0), (0, -rows.shape[1] % (4 * in_byte))])
    fields = fields.astype(np.uint16) + np.uint16(-low)
    if bits == 16:
        fields = np.hstack([fields & 255, fields >> 8])
    columns = fields.astype(np.uint8, order="C").view("<u4").reshape(-1, in_byte)
    return np.bitwise_or.reduce(columns << np.arange(in_byte, dtype=np.uint32) * bits, axis=1)


def _packed(fields: Array, bits: int) -> Array:
    lanes = np.pad(fields, (0, -len(fields) % (32 // bits))).astype(np.uint32)
    shifts = np.arange(0, 32, bits, dtype=np.uint32)
    return np.bitwise_or.reduce(lanes.reshape(-1, len(shifts)) << shifts, axis=1)
