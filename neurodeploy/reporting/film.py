"""A stream drawn as an animated GIF."""

import numpy as np

from neurodeploy.files import PathLike, writing
from neurodeploy.ir import Array
from neurodeploy.streaming.stream import Readouts, Stream
from neurodeploy.support.progress import progress


class Film:
    """A film of the input with the predicted point or box, which run from 0 to 1."""

    PICTURE_US, MAX_PICTURES, SIDE = 40_000, 1500, 352

    def __init__(self, stream: Stream) -> None:
        self.frame, self.read_every = stream.program.binning.frame, stream.read_every
        self.bin_us = stream.program.binning.bin_us or 1
        usual = max(self.PICTURE_US // self.bin_us, 1)
        self.steps = self.read_every if self.read_every > 1 else usual  # in one picture
        self.pictures: list[Array] = []
        self.answers: list[Array] = []
        self.fed = self.answered = 0

    def add_frames(self, frames: Array) -> None:
        for frame in frames:
            if self.fed < self.steps * self.MAX_PICTURES:
                if self.fed % self.steps == 0:
                    self.pictures.append(np.zeros(self.frame[1:], bool))
                self.pictures[-1] |= frame.reshape(self.frame).any(axis=0)
            self.fed += 1

    def add_readouts(self, readouts: Readouts) -> None:
        for answer in readouts.outputs[0]:
            if (index := self.answered * self.read_every // self.steps) < self.MAX_PICTURES:
                self.answers[index:] = [answer.ravel()]
            self.answered += 1

    @progress("Drawing the film")
    def save(self, path: PathLike) -> list[str]:
        from PIL import Image, ImageDraw

        zoom = max(self.SIDE // max(self.frame[1:]), 1)
        size, images = np.array(self.frame[:0:-1]) * zoom, []
        for picture, answer in zip(self.pictures, self.answers, strict=False):
            image = Image.fromarray(picture.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1))
            image.putpalette([255, 255, 255, 60, 60, 60, 213, 94, 0])
            draw = ImageDraw.Draw(image)
            if np.isnan(answer).any():
                draw.text((4, 4), "overflow", fill=2)
            elif len(answer) == 2:
                draw.circle(tuple(np.clip(answer, -1, 2) * size), 7, outline=2, width=3)
            elif len(answer) == 4:
                corners = np.sort(np.clip(answer, -1, 2).reshape(2, 2), axis=0) * size
                draw.rectangle(corners.ravel().tolist(), outline=2, width=2)
            else:
                draw.text((4, 4), f"largest output: {answer.argmax()}", fill=2)
            images.append(image)
        if not images:
            return [f"There were no steps to draw, so {path} was not written."]
        with writing(path) as partial:
            duration_ms = max(self.steps * self.bin_us // 1000, 20)
            images[0].save(
                partial,
                "GIF",
                save_all=True,
                append_images=images[1:],
                duration=duration_ms,
                loop=0,
            )
        cut = self.fed > self.steps * self.MAX_PICTURES
        return [f"{path} shows only the first {self.MAX_PICTURES} pictures."] if cut else []
