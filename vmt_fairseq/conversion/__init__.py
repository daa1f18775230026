"""Making one model out of others: averaging, export and import."""
