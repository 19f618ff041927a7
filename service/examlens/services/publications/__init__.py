"""Publishing, amending and reading official results."""
