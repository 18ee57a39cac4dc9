"""Reading a published frame as its recipient would, so that it can be audited."""
