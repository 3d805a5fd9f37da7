"""Reading data sets: one source per format, one Arrow schema, and the rows that models take."""
