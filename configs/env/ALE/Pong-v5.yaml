total_steps: 4_000_000
# Many environments keep every core's emulator busy, and a GPU's batches large.
num_envs: 64
batch_size: 4096
critic: {minibatch_size: 512}
# 1.7 million parameters need more rows for their curvature than the default share gives.
trust_region: {curvature_fraction: 0.5, max_kl: 0.01, final_max_kl: 0.004}
