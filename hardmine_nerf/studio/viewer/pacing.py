"""When a browser gets its next picture, and how large. Nerfstudio counts steps for that, which suits only a GPU."""

import math

REFRESH_SECONDS = 4.0
MOVING_SECONDS, STILL_SECONDS = 0.07, 1.0
_FIRST_RAYS_PER_SECOND = 20_000
_SHORTEST_SIDE = 32


class Pacing:
    """A view gets a quick picture while it moves, then a better one, and a full one unless training needs the time."""

    def __init__(self) -> None:
        self.rays_per_second: float = _FIRST_RAYS_PER_SECOND
        self.step: int | None = None
        """That of the model in the last picture."""
        self._seconds, self._is_full, self._is_refresh = 0.0, False, False
        self._start = self._cost = 0.0

    def seconds_allowed(self, now: float, moved: bool, step: int, share: float | None) -> float | None:
        """For a picture that starts now, if one is due. `share` is that of the time, while training runs."""
        self._is_refresh = False
        if moved or self.step is None:
            return MOVING_SECONDS
        if self._seconds == MOVING_SECONDS:
            return STILL_SECONDS
        if share is None:
            return STILL_SECONDS if step != self.step else None if self._is_full else math.inf
        waited = now - self._start
        if step == self.step or waited < REFRESH_SECONDS or share * waited <= self._cost:
            return None
        self._is_refresh = True
        # A picture that overran lengthens the wait, and must not be given that wait to overrun again.
        return share * max(waited - self._cost / share, REFRESH_SECONDS)

    def size(self, seconds: float, aspect: float, longest: int) -> tuple[int, int]:
        """Height and width."""
        full = longest / max(aspect, 1)
        height = min(max(math.sqrt(seconds * self.rays_per_second / aspect), _SHORTEST_SIDE / min(aspect, 1)), full)
        return max(round(height), 1), max(round(height * aspect), 1)

    def drew(self, start: float, end: float, seconds: float, step: int, is_full: bool) -> None:
        """Pictures that the user asked for don't put off the next."""
        self._start, self._cost, self._seconds = start, (end - start) * self._is_refresh, seconds
        self.step, self._is_full = step, is_full
