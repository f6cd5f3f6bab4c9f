"""What each layer keeps in RAM, as narrow as the worst case allows."""

from dataclasses import dataclass

from neurodeploy.ir.ranges import Range
from neurodeploy.targets.c.text import TYPES, Member


@dataclass(frozen=True)
class CSignal:
    """The members behind an nd_signal."""

    name: str
    size: int
    bounds: Range
    slots: int  # one for each step that it is read late, and one for now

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
        return members

    def mask(self, delay: int = 0) -> str:
        return f"state->{self.name}_mask{self._slot(delay)}"

    def values(self, delay: int = 0) -> str:
        return f"state->{self.name}_values{self._slot(delay)}" if self.width else "NULL"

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

    def _slot(self, delay: int) -> str:
        now = f"state->{self.name}_now"
        if self.slots == 1:
            return ""
        return f"[nd_slot({now}, {delay}, {self.slots})]" if delay else f"[{now}]"
