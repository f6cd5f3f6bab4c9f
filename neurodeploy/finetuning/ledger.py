"""What fitting has done so far: for its report, and to go on after an interruption."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, printable_record
from neurodeploy.evaluation.energy_counts import OperationCounts
from neurodeploy.evaluation.resources import in_words
from neurodeploy.finetuning.moves import Move
from neurodeploy.finetuning.search import Candidate
from neurodeploy.ir import Array
from neurodeploy.program import Program, load
from neurodeploy.storage import ndp, schema
from neurodeploy.target import Costs

log = logging.getLogger(__name__)
log.addFilter(printable_record)


@dataclass
class Entry:
    """All the moves of one kind on one layer."""

    layer: str
    kind: str
    before: str
    after: str = ""
    saved: Costs = field(default_factory=dict)
    harm: float = 0.0


@dataclass
class MoveLedger:
    job: str  # a digest of all that decides the result
    whole: Costs  # of the program before any move
    too_high: list[str]  # the kinds of cost
    entries: list[Entry] = field(default_factory=list)
    rounds: int = 0
    updates: int = 0  # of the last, long training
    kept: Costs | None = None  # of the last round's program that had all its outputs

    def record(self, trial: Candidate, before: Costs, following: Move | None) -> None:
        """Adds a move. `following` is the same one on the graph that it has left, if any can be."""
        same = (each for each in self.entries if (each.layer, each.kind) == trial.move.key)
        if not (entry := next(same, None)):
            self.entries.append(entry := Entry(*trial.move.key, trial.move.state()))
        entry.after = following.state() if following else "one neuron or channel"
        entry.harm += trial.harm
        entry.saved = {k: entry.saved.get(k, 0) + before[k] - trial.costs[k] for k in before}

    def record_spikes(self, before: OperationCounts, after: OperationCounts) -> None:
        for name in filter(before.spikes.get, after.spikes):
            was, now = (f"{each.spikes[name] / each.samples:,.0f}" for each in (before, after))
            self.entries.append(Entry(name, "spikes", was, f"{now} spikes a sample"))

    def changes(self) -> Iterator[str]:
        for each in self.entries:
            note = f"'{each.layer}' now has {each.after}, where it had {each.before}."
            if each.saved:
                note += f" That saved {self.in_words(each.saved)}, and before retraining it moved "
                note += f"the outputs by {100 * each.harm**0.5:.2g}% of their variation."
            yield note

    def in_words(self, costs: Costs) -> str:
        """Names those of the costs that were too high."""
        return in_words({kind: max(costs[kind], 0) for kind in self.too_high})

    def save(self, program: Program, path: Path) -> None:
        ndp.write(program, path, asdict(self))

    @classmethod
    def resume(cls, path: Path, job: str) -> tuple[Program, MoveLedger] | None:
        """Returns what an earlier run of the same job has left."""
        if not path.exists():
            return None
        program = load(path)
        fields: dict[str, Any] | None = ndp.read_progress(path)
        if fields is None:
            raise NeurodeployError(f"{path} is a program, and no checkpoint. Move it away first.")
        if fields["job"] != job:
            log.warning("%s is from another program, data or budget. Starting afresh.", path)
            return None
        log.info("Going on from %s.", path)
        fields["entries"] = [Entry(**each) for each in fields["entries"]]
        return program, cls(**fields)


def digest(start: Program, seen: Array, *options: object) -> str:
    """Returns what tells one job of fitting from another: its program, data and options."""
    arrays: dict[str, Array] = {"seen": seen}
    text = json.dumps(schema.to_manifest(replace(start, notes=()), arrays)) + repr(options)
    found = hashlib.sha256(text.encode())
    for each in arrays.values():
        found.update(np.ascontiguousarray(each).data)
    return found.hexdigest()
