"""The workers, and settings for the exporter. Each worker has a `main(channel, arguments)`, which `launch.py` calls."""
