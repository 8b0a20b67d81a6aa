"""From the records of a request topic to requests."""
