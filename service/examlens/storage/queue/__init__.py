"""The task queue and the webhook outbox."""
