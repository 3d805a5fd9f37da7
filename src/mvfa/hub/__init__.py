"""Model cards and uploads. Both work on a saved folder."""
