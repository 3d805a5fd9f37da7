"""Metrics of predictions and of their confidence. They depend on no model."""
