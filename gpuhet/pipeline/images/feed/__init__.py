"""Keeps a device busy: tasks, their batches, and the memory that all workers share."""
