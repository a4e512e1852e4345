"""From an operator and an instance to a program."""
