to_static = None
