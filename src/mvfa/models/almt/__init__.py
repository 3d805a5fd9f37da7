"""ALMT: the adaptive language-guided multimodal transformer (Zhang et al., EMNLP 2023)."""

from mvfa.models.almt.configuration_almt import ALMTConfig
from mvfa.models.almt.modeling_almt import ALMTModel
from mvfa.models.almt.processing_almt import ALMTProcessor

__all__ = ["ALMTConfig", "ALMTModel", "ALMTProcessor"]
