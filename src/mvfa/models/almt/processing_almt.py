"""Rows into the inputs of `ALMTModel`."""

from mvfa.models.processing import AffectProcessor


class ALMTProcessor(AffectProcessor):
    """Its batches hold `input_ids`, `attention_mask`, `streams`, `stream_masks` and `labels`."""
