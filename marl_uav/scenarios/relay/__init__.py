"""One UAV that computes or relays the tasks of ground users."""
