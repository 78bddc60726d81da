# An Atari game. Each evaluation takes tens of seconds.
total_steps: 10_000_000
clip_rewards: true
evaluation: {every: 1_000_000}
