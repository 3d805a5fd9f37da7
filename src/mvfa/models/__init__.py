"""MVFA, ALMT and EMT-DS, and the configuration, processing and checkpoints that they share."""
