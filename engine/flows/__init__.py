"""What leads to jobs: workflows and schedules. All of it is part of the pure core."""
