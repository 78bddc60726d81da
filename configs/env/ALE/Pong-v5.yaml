total_steps: 3_000_000
# Many environments keep every core's emulator busy, and a GPU's batches large.
num_envs: 64
batch_size: 4096
critic: {minibatch_size: 512}
# A point follows the stroke that wins it within a few dozen steps.
gae_lambda: 0.9
# 1.7 million parameters and a thousand rows of curvature call for more damping.
trust_region: {damping: 0.1, final_max_kl: 0.005}
