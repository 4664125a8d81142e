"""Everything that talks to the API server: the client, caches and the ledger's writes."""
