"""From YAML files and overrides to typed settings, and back."""
