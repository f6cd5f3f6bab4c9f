"""What each layer keeps in RAM, as narrow as the worst case allows."""

from dataclasses import dataclass, field, replace

from neurodeploy.ir.ranges import Range
from neurodeploy.targets.c.text import TYPES, Member
from neurodeploy.targets.scratch import first_fit


@dataclass(frozen=True)
class CSignal:
    """The members behind an nd_signal."""

    name: str
    size: int
    bounds: Range
    slots: int  # one for each step that it is read late, and one for now
    places: dict[str, str] = field(default_factory=dict)  # of its mask and values, in the scratch

    @property
    def words(self) -> int:
        return -(-self.size // 32)

    @property
    def width(self) -> int:
        """Returns the bytes of a value. Spikes need none beside the mask."""
        if self.bounds.low >= 0 and self.bounds.high < 256:
            return int(self.bounds.high > 1)
        return 2 if self.bounds.peak < 2**15 else 4

    @property
    def members(self) -> list[Member]:
        ring = (self.slots,) if self.slots > 1 else ()
        members = [Member("uint32_t", f"{self.name}_mask", (*ring, self.words))]
        if self.width:
            members.append(Member(TYPES[self.width], f"{self.name}_values", (*ring, self.size)))
        if ring:
            members.append(Member("uint32_t", f"{self.name}_now"))
        return [each for each in members if each.name not in self.places]

    def mask(self, delay: int = 0) -> str:
        return self._array("mask", delay)

    def values(self, delay: int = 0) -> str:
        return self._array("values", delay) if self.width else "NULL"

    def view(self, delay: int = 0) -> str:
        """Returns an nd_signal's initializer."""
        return f"{{{self.mask(delay)}, {self.values(delay)}, {self.width}}}"

    def ring(self) -> str:
        """Returns the initializer of an nd_signal that spans all the slots."""
        values = f"(void *)state->{self.name}_values" if self.width else "NULL"
        return f"{{(uint32_t *)state->{self.name}_mask, {values}, {self.width}}}"

    def turn(self) -> list[str]:
        """Moves on to the slot of the next step."""
        now = f"state->{self.name}_now"
        return (
            [f"{now} = nd_slot({now}, {self.slots - 1}, {self.slots});"] if self.slots > 1 else []
        )

    def clear(self) -> str:
        return f"nd_clear({self.mask()}, {self.words});"

    def _array(self, part: str, delay: int) -> str:
        name = f"{self.name}_{part}"
        return f"state->{self.places.get(name) or name + self._slot(delay)}"

    def _slot(self, delay: int) -> str:
        now = f"state->{self.name}_now"
        if self.slots == 1:
            return ""
        return f"[nd_slot({now}, {delay}, {self.slots})]" if delay else f"[{now}]"


def share_scratch(lives: list[tuple[CSignal, range]]) -> list[Member]:
    """Gives each signal its `places`, apart from those that live in any of the same layers.

    Returns the scratch arrays. C lets bytes and signed words lie in an array of words, but values
    of 16 bits need their own.
    """
    members = [(member, signal, life) for signal, life in lives for member in signal.members]
    members.sort(key=lambda each: -each[0].bytes)
    arrays = []
    for array in Member("uint32_t", "scratch"), Member("int16_t", "halves"):
        if own := [each for each in members if (each[0].width == 2) == (array.width == 2)]:
            found = first_fit((-(-member.bytes // array.width), life) for member, _, life in own)
            for (member, signal, _), places in zip(own, found, strict=True):
                signal.places[member.name] = f"{array.name} + {places.start}"
            arrays.append(replace(array, lengths=(max(places.stop for places in found),)))
    return arrays
