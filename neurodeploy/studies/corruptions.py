"""The localizer paper's seven corruptions at five severities (its appendix C)."""

import io
import threading
from dataclasses import dataclass

import numpy as np

from neurodeploy.data.usercode import seeded
from neurodeploy.errors import NeurodeployError, missing_extra
from neurodeploy.ir import Array, Shape

# Table 6.
IMAGE_LEVELS: dict[str, tuple[float, ...]] = {
    "gaussian": (0.08, 0.12, 0.18, 0.26, 0.38),  # standard deviation
    "salt-and-pepper": (0.03, 0.06, 0.09, 0.17, 0.27),  # share of the pixels
    "jpeg": (25, 18, 15, 10, 7),  # quality
    "defocus": (3, 4, 6, 8, 10),  # radius; imagecorruptions has the same
    "frost": (0.4, 0.6, 0.7, 0.7, 0.75),  # the ice's weight; imagecorruptions has the same
}
# Table 7. It heads the hot pixels "%", but they are Table 6's salt-and-pepper shares, and 0.27%
# could hardly cost the accuracy that it reports. So they are read as shares: 3% to 27%.
EVENT_LEVELS: dict[str, tuple[float, ...]] = {
    "hot-pixels": (0.03, 0.06, 0.09, 0.17, 0.27),
    "background-activity": (0.08, 0.12, 0.18, 0.26, 0.38),  # Poisson mean for each value
}
LEVELS = IMAGE_LEVELS | EVENT_LEVELS
_global_generator = threading.Lock()  # imagecorruptions draws from NumPy's


@dataclass(frozen=True)
class Corruption:
    """Takes one image (channels, height, width) from 0 to 1, or frames (steps, size)."""

    name: str
    severity: int
    seed: int = 0
    frame: Shape = ()  # of the frames: (channels, height, width)
    binary: bool = False

    def __post_init__(self) -> None:
        if self.name not in LEVELS or self.severity not in range(1, 6):
            raise NeurodeployError(
                f"There is no corruption '{self.name}' of severity {self.severity}. Choose from "
                f"{', '.join(LEVELS)}, and from 1 to 5."
            )

    def __call__(self, x: Array, index: int) -> Array:
        rng, level = np.random.default_rng([self.seed, index]), LEVELS[self.name][self.severity - 1]
        match self.name:
            case "gaussian":
                return np.clip(x + rng.normal(0, level, x.shape), 0, 1).astype(np.float32)
            case "salt-and-pepper":
                broken, white = rng.random((2, *x.shape[-2:]))
                return np.where(broken < level, white < 0.5, x).astype(np.float32)
            case "hot-pixels":  # both polarities of a pixel, at every step
                channels = self.frame[0] if len(self.frame) == 3 else 1
                pixels = x.shape[1] // channels
                return np.maximum(
                    x, np.tile(rng.permutation(pixels) < round(level * pixels), channels)
                )
            case "background-activity":
                noisy = x + rng.poisson(level, x.shape).astype(np.int32)
                return np.minimum(noisy, 1) if self.binary else noisy
        pixels = np.rint(np.moveaxis(np.reshape(x, (-1, *x.shape[-2:])), 0, -1) * 255).astype(
            np.uint8
        )
        changed = _jpeg(pixels, int(level)) if self.name == "jpeg" else self._borrowed(pixels, rng)
        return (np.moveaxis(changed, -1, 0) / 255).astype(np.float32).reshape(x.shape)

    def _borrowed(self, pixels: Array, rng: np.random.Generator) -> Array:
        with missing_extra("corruptions"):
            from imagecorruptions import corruptions

        function = corruptions.frost if self.name == "frost" else corruptions.defocus_blur
        with _global_generator, seeded(int(rng.integers(2**32))):
            changed = function(pixels[..., 0] if pixels.shape[2] == 1 else pixels, self.severity)
        return np.reshape(changed, pixels.shape)


def _jpeg(pixels: Array, quality: int) -> Array:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
        file, "JPEG", quality=quality
    )
    return np.asarray(Image.open(file)).reshape(pixels.shape)


def relative_drop(clean: float, corrupted: float, higher_is_better: bool = True) -> float | None:
    """Returns the paper's equation 4, in percent. The rise of an error counts as a drop."""
    return (
        100 * (clean - corrupted) / clean * (1 if higher_is_better else -1) + 0.0 if clean else None
    )
