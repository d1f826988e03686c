"""Payment providers. Each is one folder that declares a `Provider` and is listed in `registry`."""
