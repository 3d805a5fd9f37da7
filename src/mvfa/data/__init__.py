"""Reading data sets, and dividing them into splits.

`loading.open_data` decides what a path is. A table then passes through these steps:

1. `tables` reads the file into a `RawTable`, which holds its cells as they were typed.
2. `column_names` gives the columns our names, and `table_rows` turns them into `Utterance`s.
3. `arrow_cache` keeps the rows in the form of `arrow_rows`, from which every later call takes them.

`formats` holds the published layouts, `rows` takes data that is already in memory, and `splits` divides the rows.
"""
