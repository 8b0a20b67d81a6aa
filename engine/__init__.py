"""What acts: decisions, the scheduler, the controller, the agent and the simulator."""
