"""MVFA: an adapter that fuses text and streams into pseudo-tokens for a frozen LLM."""

from mvfa.models.mvfa.configuration_mvfa import MVFAConfig
from mvfa.models.mvfa.fusions import register_fusion
from mvfa.models.mvfa.modeling_mvfa import MVFAModel
from mvfa.models.mvfa.processing_mvfa import MVFAProcessor

__all__ = ["MVFAConfig", "MVFAModel", "MVFAProcessor", "register_fusion"]
