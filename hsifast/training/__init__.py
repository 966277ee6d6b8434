"""Trains the networks: one loop, a task for each network, and the scenes that they learn from."""
