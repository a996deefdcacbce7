als: {epochs: 12, stopping_step: 2}
adam: {epochs: 100, stopping_step: 4, learning_rate: 0.005}
