"""What a command prints by default: one screen, which ends with the verdict and what to type."""
