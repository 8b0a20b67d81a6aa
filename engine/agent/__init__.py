"""A node's two processes: the agent, which talks to the controller, and the keeper of its jobs."""
