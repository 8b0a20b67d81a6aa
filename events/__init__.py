"""Event and request types, their encoding, and the log that stores them."""
