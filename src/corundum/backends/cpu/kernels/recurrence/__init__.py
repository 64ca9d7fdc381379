"""The time loop of a recurrence, forward and backward."""
