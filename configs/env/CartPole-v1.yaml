total_steps: 100_000
