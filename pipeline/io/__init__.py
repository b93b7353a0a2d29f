"""Reads users' tables, including the exports of labelling tools, and writes output tables."""
