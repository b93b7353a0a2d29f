"""Reads a column of dates as people write them."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from numpy import ndarray
lazy import pandas as pd
lazy from dateutil import parser

_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?(e[+-]?\d+)?")
# A day and a month in either order, and then a year.
_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d/:])")
_DEFAULT_DATE = datetime(2000, 1, 1, tzinfo=UTC)  # supplies the parts that a cell leaves out
_ZONE_HOURS = {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7}
_ZONE_HOURS |= {"PST": -8, "CET": 1, "CEST": 2}


class DateError(ValueError):
    """A column's dates cannot be put in order. The message gives the cause."""


def parse_times(cells: Sequence[str]) -> ndarray:
    """Return numbers (cell) that order the cells in time; NaN for a blank one.

    A column of plain numbers, such as years or Unix times, is taken as it is.
    """
    indices, distinct = pd.factorize(np.array([cell.strip() for cell in cells], object))
    texts = [text for text in distinct if text]
    times = np.full(len(distinct), np.nan)
    if all(map(_NUMBER.fullmatch, texts)):
        times[distinct != ""] = list(map(float, texts))
    else:
        times[distinct != ""] = _parse_dates(texts)
    cell_times: ndarray = times[indices]
    return cell_times


def _parse_dates(texts: list[str]) -> ndarray:
    """Return Unix times. The order of day and month is decided once for all `texts`."""
    matches = [match for text in texts if (match := _NUMERIC_DATE.search(text))]
    day_first = next((match[0] for match in matches if int(match[1]) > 12), None)
    month_first = next((match[0] for match in matches if int(match[3]) > 12), None)
    if day_first and month_first:
        raise DateError(
            f"{day_first!r} has the day first, but {month_first!r} the month; write dates as "
            "2024-12-31"
        )
    if day_first or month_first or all(match[2] == "." for match in matches):
        return _convert_to_seconds(texts, is_day_first=month_first is None)
    times, other_times = (
        _convert_to_seconds(texts, is_day_first) for is_day_first in (True, False)
    )
    if (np.argsort(times, kind="stable") != np.argsort(other_times, kind="stable")).any():
        example = next(match[0] for match in matches if int(match[1]) != int(match[3]))
        raise DateError(
            f"{example!r} may have the day or the month first, and no date has a day above 12; "
            "write dates as 2024-12-31"
        )
    return times


def _convert_to_seconds(texts: list[str], is_day_first: bool) -> ndarray:
    def format_iso_date(match: re.Match[str]) -> str:
        day, month = (match[1], match[3]) if is_day_first else (match[3], match[1])
        year = match[4] if len(match[4]) == 4 else parser.parserinfo().convertyear(int(match[4]))
        return f"{year}-{month:0>2}-{day:0>2}"

    normalized = [_NUMERIC_DATE.sub(format_iso_date, text) for text in texts]
    dates = pd.to_datetime(pd.Series(normalized), errors="coerce", utc=True, format="ISO8601")
    seconds: ndarray = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(copy=True)
    for index in np.flatnonzero(np.isnan(seconds)):  # dateutil reads more, but is far slower
        seconds[index] = _parse_written_date(normalized[index])
        if np.isnan(seconds[index]):
            raise DateError(
                f"{texts[index][:60]!r} is no date; write dates as 2024-12-31, or leave the cell "
                "empty"
            )
    return seconds


def _parse_written_date(text: str) -> float:
    """Return the Unix time of `text`, or NaN. An unknown time zone counts as UTC."""
    zones = {name: 3600 * hours for name, hours in _ZONE_HOURS.items()}
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        date: datetime = parser.parse(
            re.sub(r"\(.*\)$", "", text), default=_DEFAULT_DATE, tzinfos=zones
        )
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return np.nan
