"""Instances: the choices that turn a problem into one particular kernel."""
