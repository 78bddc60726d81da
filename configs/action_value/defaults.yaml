# estimator=action_value, beneath the environment's preset.
num_envs: 8
batch_size: 1024
trust_region: {max_kl: 0.04, final_max_kl: 0.004}
# Longer targets carry a failure back to its cause.
action_value: {return_steps: 5}
# Scheduled, because Q is highest with no noise, yet needs noise to be learned.
policy: {log_std: -0.7, final_log_std: -1.9, min_log_std: null, final_min_log_std: null}
# The replay still holds rewards when a batch has none.
rest_without_reward: false
# Replayed targets keep the discount that they were made with.
max_gamma: null
max_gae_lambda: null
