"""The keeper: the long-lived parent of a node's jobs."""
