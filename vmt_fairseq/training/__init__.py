"""What tasks, criterions and patches share: checks before training, validation and logging."""
