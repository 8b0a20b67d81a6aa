"""Rota: a batch scheduler whose only source of truth is an event log."""
