# Each batch is four whole episodes.
num_envs: 4
batch_size: 4000
# The best stroke pays off only over hundreds of steps.
gamma: 0.9999
gae_lambda: 0.98
trust_region: {max_kl: 0.02, final_max_kl: 0.005, cg_iterations: 15}
# Wide noise finds the fast stroke; a learned deviation shrinks too soon.
policy: {log_std: 0.0, final_log_std: -1.2}
critic: {epochs: 10}
