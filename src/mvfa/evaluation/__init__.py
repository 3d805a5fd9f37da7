"""Prediction tables, metrics, calibration and the report."""
