"""Language models from a Hugging Face `config.json`, without their weights."""
