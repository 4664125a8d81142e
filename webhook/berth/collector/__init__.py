"""Running a site's script, and publishing what it prints."""
