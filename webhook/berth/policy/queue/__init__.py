"""The rules that decide which pod gets a host or floating resource, on which node, and in which order."""
