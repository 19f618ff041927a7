"""The `ratings` part of an upload."""
