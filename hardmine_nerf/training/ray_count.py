"""How many rays a step draws. Rays differ widely in cost, so their number follows the samples that they bring."""

_FEWEST, _MOST_RAYS_PER_SAMPLE = 32, 2
FIRST_RAYS = 2 * _FEWEST


def next_ray_count(rays: int, samples: int, wanted_samples: float, steps: int = 1) -> int:
    """Each of `steps` closes half of the gap, on a log scale."""
    growth = min((wanted_samples / max(samples, 1)) ** (1 - 0.5**steps), 2)
    return max(min(round(rays * growth), round(_MOST_RAYS_PER_SAMPLE * wanted_samples)), _FEWEST)
