"""A saved model's folder: its files, its card, and uploading them."""
