"""Many UAVs serving all users at once, with queues, fairness and covert transmission."""
