"""Learned models and their shipped weights."""
