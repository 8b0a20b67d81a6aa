"""Connections between the roles: framing, listening within limits, and TLS."""
