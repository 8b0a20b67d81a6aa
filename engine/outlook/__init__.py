"""Runs the scheduler over a copy of the projections, to say what will happen and why."""
