"""Teachers that give only answers: an LLM, a function or a file. Only a local LLM needs torch."""
