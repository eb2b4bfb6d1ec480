"""A model or several systems on a split: scores, tables, error reports and submissions."""
