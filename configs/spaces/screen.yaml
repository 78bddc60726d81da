# An image of 36 pixels a side or more. The recipe is for small networks.
recipe: none
policy: {hidden_sizes: [512], activation: relu}
critic: {hidden_sizes: [512], activation: relu, epochs: 2, learning_rate: 0.0003}
trust_region: {curvature_fraction: 0.25}
entropy_bonus: 0.01
