"""Compilers and their cache."""
