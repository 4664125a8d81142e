"""Installing, checking and removing Berth, and switching its enforcement on and off."""
