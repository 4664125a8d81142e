"""Work that needs one owner. No verdict depends on it."""
