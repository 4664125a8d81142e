"""Why pods were changed, are refused, are waiting or are failing."""
