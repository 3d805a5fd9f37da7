"""Rows into the inputs of `EMTDSModel`."""

from mvfa.models.processing import AffectProcessor


class EMTDSProcessor(AffectProcessor):
    """Its batches hold `input_ids`, `attention_mask`, `streams`, `stream_masks` and `labels`."""
