"""What happens around each training step and validation."""
