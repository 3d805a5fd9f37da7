"""The formats that mvfa reads."""

from mvfa.data.formats.sample import SampleSource
from mvfa.data.formats.table import TableSource
from mvfa.data.source import Source

# The first that recognises a path reads it.
FORMATS: list[type[Source]] = [
    SampleSource,
    TableSource,
]
