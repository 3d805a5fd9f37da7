"""Running a model over rows, and what follows from its output: the table, the summary and the calibration."""
