"""The policy that calls a language model, with its prompts and reply parsing."""
