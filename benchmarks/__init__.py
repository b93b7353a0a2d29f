"""Benchmarks of time, memory and accuracy. Compare their figures only within one run."""
