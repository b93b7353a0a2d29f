"""Loops that numba compiles for the CPU."""
