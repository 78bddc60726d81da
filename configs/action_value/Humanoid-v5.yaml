# Each step has 348 inputs to store.
action_value: {replay_size: 100_000, return_steps: 3}
# It is still learning at the end, so it keeps more noise and larger steps.
trust_region: {final_max_kl: 0.015}
policy: {log_std: -0.4, final_log_std: -1.3}
