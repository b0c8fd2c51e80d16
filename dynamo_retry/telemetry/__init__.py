"""One stream of frozen records, and what is made of it."""
