# A small image, such as a board.
policy: {hidden_sizes: [64], activation: relu}
critic: {hidden_sizes: [64], activation: relu, epochs: 3, learning_rate: 0.001, minibatch_size: 256}
trust_region: {curvature_fraction: 0.25}
