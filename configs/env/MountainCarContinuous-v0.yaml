recipe: none
total_steps: 300_000
# Whole episodes and wide noise, to reach the flag before learning that standing still is free.
num_envs: 8
batch_size: 8000
gamma: 0.999
policy: {log_std: 0.5}
