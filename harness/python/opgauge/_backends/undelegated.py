"""The settings of the `executorch` backend's exporter, which has no partitioner."""

partitioner = None
