"""The interval on a flag rate, for the dashboard and for measuring a judge."""

import math

Z_95 = 1.959964


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays right for rare events and small counts."""
    centre = (count + Z_95**2 / 2) / (total + Z_95**2)
    margin = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4) / (total + Z_95**2)
    return max(0.0, centre - margin), min(1.0, centre + margin)
