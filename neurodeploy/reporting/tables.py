"""Results as small tables of text, which the command line and the HTML report both show."""

from dataclasses import dataclass
from html import escape
from typing import Any

from neurodeploy.support.wording import count_of, first_few
from neurodeploy.targets.loihi import cores


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]  # empty for a table of facts
    rows: list[list[str]]

    def html(self) -> str:
        """Returns the table as HTML, without its title."""

        def row(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        header = row(self.header, "th") if self.header else ""
        return f"<table>{header}{''.join(row(each, 'td') for each in self.rows)}</table>"


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def joules(picojoules: float) -> str:
    power = sum(picojoules >= 0.9995 * 1000**each for each in (1, 2, 3, 4))
    return f"{picojoules / 1000**power:.3g} {('pJ', 'nJ', 'uJ', 'mJ', 'J')[power]}"


def facts(title: str, values: dict[str, Any]) -> Table:
    return Table(
        title, [], [[key, str(value)] for key, value in values.items() if value is not None]
    )


def counted(counts: dict[str, int]) -> str:
    return first_few(f"{name}: {count:,}" for name, count in counts.items()) or "none"


def core_use(mapping: cores.CoreMap) -> Table:
    rows = [
        [
            layer.name,
            f"{layer.cores:,}",
            f"{layer.neurons_per_core:,}",
            f"{layer.bytes_per_core:,}",
            share(layer.use),
            layer.limit,
        ]
        for layer in mapping.layers
    ]
    title = f"Cores, estimated: {mapping.cores:,}, on {count_of(mapping.chips, 'chip')}"
    return Table(title, ["layer", "cores", "neurons a core", "bytes a core", "use", "limit"], rows)


def of_rows(title: str, rows: list[dict[str, Any]]) -> Table:
    def text(value: Any) -> str:
        return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)

    header = [key.replace("_", " ") for key in rows[0]]
    return Table(title, header, [list(map(text, row.values())) for row in rows])
