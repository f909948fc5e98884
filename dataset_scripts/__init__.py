"""A builder per corpus, behind `hf-fer dataset`."""
