"""Shares a scan's minutes out between the field and the splats."""

from typing import NamedTuple

from hardmine_nerf.splats.settings import DEFAULT_SPLATS

DEFAULT_MINUTES = 4.0
_MOST_SPLATS, _SPLATS_STEP = 500_000, 50_000
"""A page of more would be over 15 MB."""
_SPARE_SHARE = 0.03


class Schedule(NamedTuple):
    minutes: float
    field_seconds: float
    splat_seconds: float
    """The limit of the splats' own clock, which starts again when `max_splats` rises."""
    max_splats: int
    earlier_splat_seconds: float = 0.0
    """What they had before it last did."""

    @property
    def all_splat_seconds(self) -> float:
        return self.earlier_splat_seconds + self.splat_seconds

    @staticmethod
    def first(minutes: float, spent: float, photos: int, threads: int) -> "Schedule":
        """`spent` went on the poses. If too little is left for a decent result, the scan takes longer than asked."""
        whole = 60 * minutes
        seconds = seconds_left(minutes, spent, photos) - _loading_seconds(photos)
        if seconds < whole * min(max(photos / 240, 0.25), 0.5):
            seconds = min(max(spent, whole), 2 * whole) / 2
        return _shared(minutes, seconds, threads)

    def fitted(self, seconds: float) -> "Schedule":
        """The splats take what the field has left, unless that is far from their share."""
        share = self.splat_seconds
        return self._replace(splat_seconds=min(seconds, 1.5 * share)) if seconds > 0.6 * share else self

    def changed_to(self, minutes: float, has_field: bool, threads: int) -> "Schedule":
        """The difference goes to the splats. A better field needs new splats, so it has to wait for a large one."""
        extra, had = 60 * (minutes - self.minutes), self.all_splat_seconds
        ideal = _shared(minutes, max(self.field_seconds + had + extra, 30 * min(minutes, self.minutes)), threads)
        if not has_field:
            return ideal
        anew = extra - (ideal.field_seconds - self.field_seconds)
        if ideal.field_seconds > 1.4 * self.field_seconds and anew > 3 * had:
            return ideal._replace(splat_seconds=anew, max_splats=max(_splats_for(anew, threads), self.max_splats))
        if extra >= had and (more := _splats_for(had + extra, threads)) > self.max_splats:
            return Schedule(minutes, self.field_seconds, extra, more, had)
        return self._replace(minutes=minutes, splat_seconds=max(self.splat_seconds + extra, min(15 * minutes, had)))


def seconds_left(minutes: float, spent: float, photos: int) -> float:
    """For work on a clock, after what is set aside for reading the photos again and writing the files."""
    return 60 * minutes * (1 - _SPARE_SHARE) - spent - (12 + 0.05 * photos + 0.4 * minutes)


def _loading_seconds(photos: int) -> float:
    return 6 + 0.05 * photos


def _shared(minutes: float, seconds: float, threads: int) -> Schedule:
    """Through two points that were measured on two cores: 60 s + 60 s, and 100 s + 500 s."""
    field = min(seconds / 2, 60 * (seconds / 120) ** 0.32)
    return Schedule(minutes, field, seconds - field, _splats_for(seconds - field, threads))


def _splats_for(seconds: float, threads: int) -> int:
    """Likewise: 150,000 for 60 s, and 400,000 for 500 s."""
    count = DEFAULT_SPLATS * max(seconds * threads / 120, 1) ** 0.46
    return min(round(count / _SPLATS_STEP) * _SPLATS_STEP, _MOST_SPLATS)
