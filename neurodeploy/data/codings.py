"""Still images as input over time: the five codings of the localizer paper's appendix B."""

import threading

import numpy as np

from neurodeploy.data.scenes import saccade
from neurodeploy.errors import NeurodeployError, check_choice
from neurodeploy.ir import Array

CODINGS = ("rate", "ttfs", "phase", "saccades", "trainable")
SACCADE_REACH = 1 / 16  # of the image's width; the paper gives no figure
TTFS_FIRST, TTFS_LAST = (float(np.log(level / (level - 0.01))) for level in (1.0, 0.1))
_global_generator = threading.Lock()  # spikegen draws from PyTorch's


def encode_image(image: Array, coding: str, steps: int, seed: int = 0) -> Array:
    """Returns an image of any shape, from 0 to 1, as float32 with an axis of steps first."""
    check_choice(coding, "--coding", CODINGS)
    image = np.ascontiguousarray(image, np.float32)
    each_step = np.arange(steps).reshape(-1, *[1] * image.ndim)
    if coding == "saccades" and image.ndim < 2:
        raise NeurodeployError("Saccades move an image, and the input is flat. Give --frame.")
    if coding == "trainable":  # the model's first layer does the coding
        return np.repeat(image[None], steps, axis=0)
    if coding == "phase":
        bit = each_step % 8
        levels = np.rint(image * 255).astype(np.uint8)
        return (((levels >> (7 - bit)) & 1) * 0.5 ** (1 + bit)).astype(np.float32)

    import torch
    from snntorch import spikegen

    if coding == "rate":
        with _global_generator, torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            return spikegen.rate(torch.from_numpy(image), num_steps=steps).numpy()
    if coding == "ttfs":
        # As it stands, equation 11 fires every pixel above 0.025 in the first step. So the steps
        # divide the time between white's spike and that of 0.1; darker pixels fire in the last.
        times, dark = spikegen.latency_code(torch.from_numpy(image), threshold=0.01, tau=1)
        step = ((times - TTFS_FIRST) / (TTFS_LAST - TTFS_FIRST) * steps).floor().clamp(0, steps - 1)
        return ((step == torch.from_numpy(each_step)) & ~dark).float().numpy()
    views = torch.from_numpy(saccade(image, steps, SACCADE_REACH * image.shape[-1]))
    return spikegen.delta(views, threshold=0.1, padding=True)[1:].numpy()
