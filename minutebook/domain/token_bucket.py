"""A token bucket for rate limits. It reads no clock: the caller passes the time."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Bucket:
    per_second: float
    burst: float
    filled_at: float
    _level: float = field(init=False)

    def __post_init__(self) -> None:
        self._level = self.burst

    def is_empty(self, now: float) -> bool:
        self._level = min(self.burst, self._level + (now - self.filled_at) * self.per_second)
        self.filled_at = now
        return self._level < 1

    def take(self, now: float) -> bool:
        if self.is_empty(now):
            return False
        self._level -= 1
        return True
