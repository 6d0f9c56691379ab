"""Where to run: starting or joining Ray, resources, and shipping code."""
