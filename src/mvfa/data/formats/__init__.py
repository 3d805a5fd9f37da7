"""The formats that mvfa reads."""

from mvfa.data.formats.clip_folders import ClipFolderSource, ExportFolderSource, MetadataSource
from mvfa.data.formats.deap import DEAPSource
from mvfa.data.formats.iemocap import IEMOCAPSource
from mvfa.data.formats.kemdy20 import KEMDy20Source
from mvfa.data.formats.meld import MELDSource
from mvfa.data.formats.mmsa import MMSALabelSource, MMSAPickleSource
from mvfa.data.formats.mosei_emotions import MOSEIEmotionSource
from mvfa.data.formats.mse_adapter import MSEAdapterSource
from mvfa.data.formats.objects import SavedDatasetSource
from mvfa.data.formats.repositories import CardSource, ShardSource
from mvfa.data.formats.sample import SampleSource
from mvfa.data.formats.table import TableSource
from mvfa.data.formats.transcripts import TranscriptSource
from mvfa.data.source import Source

# The first format that recognises a path reads it.
FORMATS: list[type[Source]] = [
    SampleSource,
    MELDSource,
    MMSALabelSource,
    SavedDatasetSource,
    CardSource,
    TranscriptSource,
    TableSource,
    MSEAdapterSource,
    MMSAPickleSource,
    IEMOCAPSource,
    DEAPSource,
    KEMDy20Source,
    MOSEIEmotionSource,
    MetadataSource,
    ShardSource,
    ClipFolderSource,
    ExportFolderSource,
]
