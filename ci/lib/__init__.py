"""What the scripts in ci/ share."""
