"""The `ray` engine, and all of lapfed's use of Ray."""
