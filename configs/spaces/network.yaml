# The user's own network: only the output layer follows it.
policy: {hidden_sizes: []}
critic: {hidden_sizes: [], learning_rate: 0.001}
