# A robot arm reaches for a goal. Training stops at a success rate of 0.95.
env: gymnasium_robotics:FetchReachDense-v4
total_steps: 300_000
stop_at_return: 0.95
evaluation: {metric: is_success, episodes: 50}
