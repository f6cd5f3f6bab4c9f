"""example/network_example.c: one sample from the standard input, and the model's answer."""

from math import prod

from neurodeploy.ir import Host, Output, Population
from neurodeploy.targets.c.source import CSource
from neurodeploy.targets.c.text import RUNTIME, block, comment, defines
from neurodeploy.targets.sources import filled, renamed

USUAL_STEPS = 100  # of a program that does not know the length of a sample
FUNCTIONS = {
    "tanh": "tanh({0})",
    "sigmoid": "1 / (1 + exp(-{0}))",
    "softplus": "fmax({0}, 0) + log1p(exp(-fabs({0})))",
}
EACH_STEP, EACH_VALUE = (
    "for (int t = 0; t < STEPS; t++)",
    "for (int i = 0; i < NETWORK_OUTPUTS; i++)",
)


def example(source: CSource) -> str:
    output, settings = source.graph.outputs[0], source.settings
    steps = source.sampling.steps or settings.steps or USUAL_STEPS
    factor = "network_scales[i]" if output.gains else "NETWORK_SCALE"
    factor += " / (t + 1)" * (output.answer == "mean")
    readouts = [*output.host]
    counts_spikes = isinstance(source.graph.by_name[output.source], Population)
    is_running = output.answer != "each" or any(each.is_over_time for each in readouts)
    if not is_running and (settings.metric or "accuracy" * counts_spikes) == "accuracy":
        readouts.append(Host("sum"))  # A classifier's answer is the sum over the steps.
    is_still = settings.static or settings.coding == "trainable"
    parts = {
        "sizes": defines(STEPS=steps, FRAMES=1 if is_still else "STEPS"),
        "value": f"values[t][i] = raw[i] * (double){factor};",
        "readouts": "\n".join(line for each in readouts for line in _readout(each, output)),
    }
    named = {key: renamed(text, source.name) for key, text in parts.items()}
    return filled(RUNTIME / "example.c", source.name, **named)


def _readout(host: Host, output: Output) -> list[str]:
    """Returns the lines that apply a readout to `values`, in place."""
    steps, values = EACH_STEP, EACH_VALUE
    if host.kind in FUNCTIONS:
        lines = [f"values[t][i] = {FUNCTIONS[host.kind].format('values[t][i]')};"]
    elif host.is_over_time:
        steps = "for (int t = STEPS - 1; t >= 0; t--)"
        start = f"t + 1 - {host.steps}" if host.steps else "0"
        joined = "fmax(all, values[k][i])" if host.kind == "max" else "all + values[k][i]"
        lines = [
            f"const int first = {start} > {host.skip} ? {start} : {host.skip};",
            "double all = first <= t ? values[first][i] : 0;",
            *block("for (int k = first + 1; k <= t; k++)", [f"all = {joined};"]),
            f"values[t][i] = all{' / fmax(t + 1 - first, 1)' * (host.kind == 'mean')};",
        ]
    else:
        size = prod(output.shape[-1:])
        values, each = (
            EACH_VALUE.replace("i++", f"i += {size}"),
            f"for (int k = 0; k < {size}; k++)",
        )
        share = (
            "exp(row[k] - most) / total" if host.kind == "softmax" else "row[k] - most - log(total)"
        )
        lines = [
            "double *row = &values[t][i], most = row[0], total = 0;",
            *block(each, ["most = fmax(most, row[k]);"]),
            *block(each, ["total += exp(row[k] - most);"]),
            *block(each, [f"row[k] = {share};"]),
        ]
    return [comment(f"Take {host}."), *block(steps, block(values, lines))]
