"""The rules that check pods and volume claims against their account's plan."""
