"""Numbers as the text of a table's cells."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from bench.leaderboard.statistics import ALPHA

MISSING = "\N{EN DASH}"


def decimals_for(values: Iterable[float]) -> int:
    """Three, unless a target's own units make the largest of `values` tiny or huge."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    power = math.floor(math.log10(largest)) if largest > 1e-12 else 0
    return max(0, 3 - power) if power > 0 else max(3, 1 - power)


def number(value: float, decimals: int = 3) -> str:
    """With a true minus sign, and none on a value that rounds to zero."""
    return MISSING if pd.isna(value) else f"{value:z.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def signed(value: float, decimals: int = 3) -> str:
    return "+" * bool(round(value, decimals) > 0) + number(value, decimals)


def interval(low: float, high: float, decimals: int = 3) -> str:
    return MISSING if pd.isna(low) else f"{number(low, decimals)} to {number(high, decimals)}"


def gap_cells(mean: float, low: float, high: float, p: float, decimals: int = 3) -> list[str]:
    """A gap, its interval and its p value. Rounding never moves one across zero or `ALPHA`."""
    if pd.isna(mean):
        return [MISSING] * 3

    def clear_of_zero(value: float) -> float:
        return value and math.copysign(max(abs(value), 10**-decimals), value)

    ends = " to ".join(signed(clear_of_zero(end), decimals) for end in (low, high))
    return [signed(clear_of_zero(mean) if p < ALPHA else mean, decimals), ends, p_value(p)]


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p if p >= ALPHA else min(p, ALPHA - 0.001):.3f}"


def plus_minus(row: Any, column: str, decimals: int = 3) -> str:
    """`0.912 ± 0.020`, with the count if some trials left the value undefined."""
    mean, std, count = (row[f"{column}_{part}"] for part in ("mean", "std", "n"))
    if not count:
        return MISSING
    text = number(mean, decimals) + ("" if pd.isna(std) else f" ± {number(std, decimals)}")
    return text if count == row["trials"] else f"{text} (n={count})"


def trial_count(row: Any) -> str:
    return f"{row['trials']} ({row['failed']} failed)" if row["failed"] else str(row["trials"])
