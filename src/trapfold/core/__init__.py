"""Arrays, devices, errors and validation, which every layer uses."""
