"""Whether an array has its samples first, as it must, or its steps, as many models take them."""

from neurodeploy.data.settings import Settings
from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Shape
from neurodeploy.support.wording import count_of


def check_order(shape: Shape, labels: Shape, settings: Settings) -> list[str]:
    """Refuses an array that evidently has time first. Returns a remark if nothing can tell."""
    samples, steps = shape[:2]
    usual_steps, batch = settings.time_first or (0, 0)
    usual_steps = usual_steps or settings.steps or 0
    read = f"{count_of(samples, 'sample')} of {count_of(steps, 'step')}"
    remarks = [f"The array is read as {read}."]
    if samples == steps:
        return remarks
    if labels[:1] == (steps,):
        raise NeurodeployError(
            f"The input of shape {shape} holds {read}, but there are labels for {steps:,}. If time "
            "comes first in it, give x.swapaxes(0, 1). If not, give a label for each sample."
        )
    # Labels for each step show nothing, since they may have time first themselves.
    if samples == 1 or steps in (usual_steps, settings.steps) or labels not in ((), shape[:2]):
        return []
    if samples == usual_steps:
        sign = f"the program was compiled for samples of {samples:,} steps"
    elif steps == batch:
        sign = f"the model's example had a batch of {steps:,}"
    else:
        return remarks
    raise NeurodeployError(
        f"The input of shape {shape} seems to have time first, since {sign}. Arrays are (samples, "
        f"steps, ...), so give x.swapaxes(0, 1). If it really holds {read}, give list(x), save "
        f"steps={steps} beside x in an .npz, or compile with --steps {steps}."
    )
