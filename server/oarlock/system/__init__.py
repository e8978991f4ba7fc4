"""What the operating system provides: CPU and memory limits, and atomic file writes."""
