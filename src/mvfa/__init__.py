"""Multimodal sentiment analysis and emotion recognition with small adapters for frozen LLMs."""
