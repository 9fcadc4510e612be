"""Readers of the formats in which programs arrive. They use only the standard library."""
