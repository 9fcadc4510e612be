"""From a program to PyTorch calls, modules and the exporter."""
