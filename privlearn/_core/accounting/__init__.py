"""What releases cost in differential privacy, and the ledger that they are charged to."""
