"""Cores, threads, processes, ranks and seeds. Nothing here knows of reinforcement learning."""
