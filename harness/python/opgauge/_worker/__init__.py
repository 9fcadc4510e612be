"""What any worker needs. It uses only the standard library."""
