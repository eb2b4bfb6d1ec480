"""Speed, applied to ordinary modules from outside."""
