"""Messages as they stand in memory: lanes of pages, which leave for packs and come back."""
