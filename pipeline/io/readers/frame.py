"""Reads a pandas DataFrame."""

lazy from pandas import DataFrame

from pipeline.io.raw_table import RawTable


def read_data_frame(frame: DataFrame) -> RawTable:
    """Return the rows of `frame`, with None for missing values and column names as text."""
    cells = frame.astype(object).where(frame.notna(), None)
    rows = cells.itertuples(index=False, name=None)
    header = [str(name) for name in frame.columns]
    return RawTable(enumerate(rows, 1), header, may_be_escaped=True)
