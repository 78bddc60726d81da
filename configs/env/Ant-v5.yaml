recipe: none
num_envs: 8
trust_region: {max_kl: 0.04, final_max_kl: 0.005, cg_iterations: 15}
# With eight noisy joints, the critic's bias costs less than long traces' variance.
gae_lambda: 0.8
# At the default, the noise costs more in control than staying up earns.
policy: {log_std: -1.0}
critic: {hidden_sizes: [128, 128], activation: relu, layer_norm: true}
