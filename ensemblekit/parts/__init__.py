"""The protocols of the parts, their options, and the registry of their names."""
