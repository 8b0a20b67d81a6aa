"""The controller's I/O: the election, the commit loop, its socket and its timers."""
