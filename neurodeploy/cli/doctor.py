"""neurodeploy doctor"""

from typing import Any

from neurodeploy.cli.common import Json, show


def doctor(json: Json = False) -> None:
    """Show versions, threads, extras, Lava's environment, and the tools for C and Verilog."""
    import platform
    from importlib import metadata

    from neurodeploy import __version__
    from neurodeploy.reporting.tables import facts
    from neurodeploy.sim.session import thread_count
    from neurodeploy.targets.c.session import find_compiler
    from neurodeploy.targets.lava import environment
    from neurodeploy.targets.verilog.bench import tools

    def version(package: str) -> str:
        return next(
            (each.version for each in metadata.distributions(name=package)), "not installed"
        )

    versions = {"neurodeploy": __version__, "python": platform.python_version()}
    versions |= {
        name: version(name)
        for name in ("numpy", "numba", "torch", "snntorch", "nir", "onnxruntime")
    }
    packages = {
        "camera": "dv-processing",
        "cluster": "distributed",
        "corruptions": "imagecorruptions-imaug",
        "data": "tonic",
        "hdf5": "hdf5plugin",
        "ros": "rosbags",
    }
    extras = {extra: f"{package} {version(package)}" for extra, package in packages.items()}
    machine = {
        "platform": platform.platform(),
        "threads": thread_count(None),
        "lava": environment.state(),
        "C compiler": " ".join(find_compiler() or ["none; --backend c needs gcc or clang"]),
        **tools(),
    }
    found: dict[str, Any] = {"versions": versions, "extras": extras, "machine": machine}
    show(json, found, [facts(title.capitalize(), values) for title, values in found.items()])
