"""The results as a DataFrame, and statistics of it. No prose, no files."""
