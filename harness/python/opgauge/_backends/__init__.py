"""The workers, and XNNPACK's settings. Each worker has a `main(channel, arguments)`, which `launch.py` calls."""
