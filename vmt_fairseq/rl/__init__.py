"""Self-critical training: rollouts, rewards, advantages and the loss."""
