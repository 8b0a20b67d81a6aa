"""Tests of the pure core: no processes, no files and no clock."""
