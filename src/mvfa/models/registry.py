"""The model types, and their registration with transformers' Auto classes."""

from typing import NamedTuple

from transformers import AutoConfig, AutoModel, AutoProcessor

from mvfa.models.almt import ALMTConfig, ALMTModel, ALMTProcessor
from mvfa.models.configuration import AffectConfig
from mvfa.models.emtds import EMTDSConfig, EMTDSModel, EMTDSProcessor
from mvfa.models.modeling import AffectModel
from mvfa.models.mvfa import MVFAConfig, MVFAModel, MVFAProcessor
from mvfa.models.processing import AffectProcessor


class ModelType(NamedTuple):
    config: type[AffectConfig]
    model: type[AffectModel]
    processor: type[AffectProcessor]


MODEL_TYPES = {
    "mvfa": ModelType(MVFAConfig, MVFAModel, MVFAProcessor),
    "almt": ModelType(ALMTConfig, ALMTModel, ALMTProcessor),
    "emtds": ModelType(EMTDSConfig, EMTDSModel, EMTDSProcessor),
}

for name, classes in MODEL_TYPES.items():
    AutoConfig.register(name, classes.config)
    AutoModel.register(classes.config, classes.model)
    AutoProcessor.register(classes.config, classes.processor)
