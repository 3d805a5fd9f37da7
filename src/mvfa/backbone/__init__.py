"""The frozen LLM: loading it, and running prompts as a kept preamble and a trained tail."""
