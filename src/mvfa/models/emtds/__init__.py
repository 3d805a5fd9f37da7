"""EMT-DS: evidential multimodal transformers with Dempster-Shafer fusion (Usama and Jung, 2026)."""

from mvfa.models.emtds.configuration_emtds import EMTDSConfig
from mvfa.models.emtds.modeling_emtds import EMTDSModel
from mvfa.models.emtds.processing_emtds import EMTDSProcessor

__all__ = ["EMTDSConfig", "EMTDSModel", "EMTDSProcessor"]
