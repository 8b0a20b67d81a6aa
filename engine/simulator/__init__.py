"""Replays a workload trace through the real core, on a virtual clock."""
