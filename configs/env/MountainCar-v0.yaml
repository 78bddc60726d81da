recipe: none
total_steps: 700_000
# The first success is rare, and a larger batch is likelier to hold one.
batch_size: 4096
trust_region: {max_kl: 0.03, final_max_kl: 0.005}
