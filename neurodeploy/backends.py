"""Every back end and export. The code of each is imported only when it is needed."""

from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from neurodeploy.errors import NeurodeployError, check_choice

if TYPE_CHECKING:  # The command line reads this table, and must not wait for Numba.
    from neurodeploy.sim.session import Session

_imported = cache(resolve_name)  # Looking a name up takes a tenth of the shortest run.
SIMULATOR = "neurodeploy.sim.session:Simulator"
IN_TURN = "That is for Xylo's integers. Compile or finetune with a --target such as xylo-audio3."
NOT_IN_TURN = (
    "Only Xylo saturates its currents spike by spike, so that would not give this program's "
    "integers. Use --format xylo or --backend xylosim, or compile for another --target."
)


@dataclass(frozen=True)
class Backend:
    session: str = ""  # a subclass of sim.session.Session
    streams: bool = True  # whether that can be fed step by step
    export: str = ""  # a function (program, path, **options) that returns notes for the user
    options: tuple[str, ...] = ()  # of the export
    obstacles: str = ""  # a function (graph) that lists what the back end refuses
    verdict: str = ""  # a function (program, **options): where the export stands on its chip
    floats: bool = False  # whether it runs the user's own model, from before quantization
    adds_in_turn: bool | None = None  # as a program's arithmetic must have it, unless both serve

    def can(self, job: str) -> bool:
        runs = bool(self.session)
        jobs = {"run": runs, "validate": runs and not self.floats, "stream": runs and self.streams}
        return jobs.get(job, bool(self.export))

    def refusals(self, graph: Any) -> list[str]:
        own = resolve_name(self.obstacles)(graph) if self.obstacles else []
        return own or self.other_sums(graph)

    def other_sums(self, graph: Any) -> list[str]:
        if self.adds_in_turn in (None, graph.arithmetic.adds_in_turn):
            return []
        return [IN_TURN if self.adds_in_turn else NOT_IN_TURN]


BACKENDS = {
    "sim": Backend(SIMULATOR),
    "reference": Backend("neurodeploy.sim.session:Reference", streams=False),
    "torch": Backend("neurodeploy.targets.torch.session:TorchSession"),
    "nir": Backend(export="neurodeploy.targets.nir.export:write_nir"),
    "lava": Backend(
        session="neurodeploy.targets.lava.session:LavaSession",
        export="neurodeploy.targets.lava.export:write_folder",
        options=("convolutions", "sample_steps"),
        verdict="neurodeploy.targets.lava.export:verdict",
        obstacles="neurodeploy.targets.lava.netlist:obstacles",
    ),
    "netx": Backend(
        session="neurodeploy.targets.netx.export:NetxSession",
        export="neurodeploy.targets.netx.export:write_netx",
        options=("sample_steps",),
        verdict="neurodeploy.targets.netx.export:verdict",
        obstacles="neurodeploy.targets.netx.export:obstacles",
    ),
    "onnx": Backend(
        session="neurodeploy.targets.onnx.export:OnnxSession",
        streams=False,
        export="neurodeploy.targets.onnx.export:write_onnx",
        options=("step", "sample_steps"),
        adds_in_turn=False,
    ),
    "c": Backend(
        session="neurodeploy.targets.c.session:CSession",
        export="neurodeploy.targets.c.export:write_folder",
        options=("name", "sample_steps"),
        adds_in_turn=False,
    ),
    "verilog": Backend(
        session="neurodeploy.targets.verilog.session:VerilogSession",
        export="neurodeploy.targets.verilog.export:write_folder",
        options=("name", "sample_steps"),
        adds_in_turn=False,
    ),
    "xylo": Backend(export="neurodeploy.targets.xylo.export:write_folder", adds_in_turn=True),
    "xylosim": Backend("neurodeploy.targets.xylo.session:XylosimSession", adds_in_turn=True),
    "float": Backend(SIMULATOR, floats=True),
}


def names(job: str) -> list[str]:
    """Returns the back ends that can "run", "validate", "stream" or "export"."""
    return [name for name, backend in BACKENDS.items() if backend.can(job)]


def choose(name: str, job: str) -> Backend:
    if not (isinstance(name, str) and name in BACKENDS and BACKENDS[name].can(job)):
        if job == "stream" and name in names("run"):
            raise NeurodeployError(
                f"The back end '{name}' cannot stream. Choose {', '.join(names(job))}."
            )
        check_choice(name, "--format" if job == "export" else "--backend", names(job))
    return BACKENDS[name]


def session_of(name: str, job: str = "run") -> "type[Session]":
    return _imported(choose(name, job).session)
