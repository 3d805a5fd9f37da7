"""What a run leaves on disk beside its model: its record, its splits and its checkpoints, and the folder of them."""
