"""The Avro schemas of the events: the public contract. `make schemas` writes them."""
