"""What rebuilds the built-in models. See docs/builtin.md."""
