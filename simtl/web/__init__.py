"""The page behind `simtl serve`. It needs the extra `web`."""
