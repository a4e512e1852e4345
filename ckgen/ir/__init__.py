"""The intermediate representation that tile programs record: indices, register values, statements, launches."""
