recipe: none
num_envs: 8
# Many small steps: large ones often settle on a gait worth a third as much.
batch_size: 1024
trust_region: {max_kl: 0.015, final_max_kl: 0.005}
gae_lambda: 0.9
# A schedule keeps some noise to the end, so the gait goes on speeding up.
policy: {activation: relu, log_std: -0.7, final_log_std: -1.6}
critic:
  {hidden_sizes: [128, 128], activation: relu, layer_norm: true, epochs: 10, minibatch_size: 128}
