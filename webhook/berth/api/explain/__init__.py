"""`berth explain`: why pods were changed, are refused, are waiting or are failing."""
