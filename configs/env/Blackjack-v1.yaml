recipe: none
total_steps: 500_000
# The luck of the cards is most of each return, so steps need many hands, and must shrink.
batch_size: 8192
trust_region: {max_kl: 0.03, final_max_kl: 0.002}
