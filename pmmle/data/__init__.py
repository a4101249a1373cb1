"""Input, checked once, and then handed out in blocks of rows, from memory or from Dask."""

from pmmle.data.block import Block, Scorer, row_totals
from pmmle.data.reading import has_column, read, read_again, read_new
from pmmle.data.rows import Data, Rows
from pmmle.data.schema import Claim, Schema, Support

__all__ = [
    "Block",
    "Claim",
    "Data",
    "Rows",
    "Schema",
    "Scorer",
    "Support",
    "has_column",
    "read",
    "read_again",
    "read_new",
    "row_totals",
]
