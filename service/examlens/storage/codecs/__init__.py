"""Encoders and decoders of stored Arrow chunks."""
