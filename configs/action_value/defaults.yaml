# estimator=action_value, for every environment.
num_envs: 8
batch_size: 1024
gamma: 0.99
trust_region: {max_kl: 0.04, final_max_kl: 0.01}
policy: {log_std: -0.7, final_log_std: -1.9}
