"""GPT-2, its weights on disk, and conversion to and from Hugging Face."""
