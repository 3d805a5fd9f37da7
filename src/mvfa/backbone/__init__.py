"""The frozen LLM: loading it, reading each prompt's prefix once, and running the trained tail. See docs/engine.md."""
