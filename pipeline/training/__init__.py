"""Trains, tunes and blends runs on one split of a dataset."""
