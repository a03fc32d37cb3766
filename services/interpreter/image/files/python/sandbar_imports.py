"""Adjusts a library when it is imported, so that code which never uses it pays nothing."""

import sys


class AfterImport:
    """An import hook that calls `adjust` with the module `name` once that has run."""

    def __init__(self, name, adjust):
        self.name = name
        self.adjust = adjust

    def find_spec(self, name, path, target=None):
        if name != self.name:
            return None
        from importlib.machinery import PathFinder

        if spec := PathFinder.find_spec(name, path):
            load = spec.loader.exec_module

            def load_and_adjust(module):
                load(module)
                self.adjust(module)

            spec.loader.exec_module = load_and_adjust
        return spec


def after_import(name, adjust):
    sys.meta_path.insert(0, AfterImport(name, adjust))
