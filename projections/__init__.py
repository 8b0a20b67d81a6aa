"""What the log adds up to: the fold, its state, and the views and snapshots of it."""
