"""Several settings, each over several seeds, measured and compared."""
