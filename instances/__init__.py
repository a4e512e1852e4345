"""Named instances and tuned choices, as TOML."""
