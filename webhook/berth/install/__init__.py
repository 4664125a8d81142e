"""Installing, checking, switching and removing Berth."""
