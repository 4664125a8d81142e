"""What containers really use: collection, storage and alerts."""
