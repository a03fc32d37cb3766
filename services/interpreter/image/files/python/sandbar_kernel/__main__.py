"""IPython, with variables for one execution and the results that E2B's SDKs know."""

import os
import signal
import sys
import sysconfig
import time
from contextlib import contextmanager, nullcontext

from ipykernel.ipkernel import IPythonKernel
from traitlets.config import Config

from . import results
from .app import App


@contextmanager
def temporary_env(env):
    before = {name: os.environ.get(name) for name in env}
    try:
        os.environ.update(env)
        time.tzset()
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        time.tzset()


class PythonKernel(IPythonKernel):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self._streams = (sys.stdout, sys.stderr)
        results.install(self.shell)
        # IPython keeps a copy of all that is printed, for a notebook that nobody will export.
        self.shell._tee = lambda channel: nullcontext()
        # Its own exit() lets the cell go on, and ends the kernel during a later one.
        self.shell.ask_exit = sys.exit

    def start(self):
        super().start()
        # The kernel has its imports by now, so the user's modules can come into view.
        sys.path.insert(sys.path.index(sysconfig.get_path("purelib")), "")

    @contextmanager
    def _cancel_on_sigint(self, future):
        """ipykernel's handler does not wake the event loop, so a long `await` goes on."""
        loop = future.get_loop()
        before = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(future.cancel))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    async def do_execute(self, *args, cell_meta=None, **kwargs):
        variables = (cell_meta or {}).get("sandbar", {})
        os.environ.update(variables.get("sandboxEnv", {}))
        with temporary_env(variables.get("env", {})):
            reply = await super().do_execute(*args, **kwargs)
        self.shell.history_manager.outputs.clear()
        for stream in self._streams:
            stream.drain_fd()
            stream.flush()
        return reply


if __name__ == "__main__":
    config = Config()
    config.InteractiveShell.colors = "nocolor"
    config.InteractiveShell.display_page = True
    config.PlainTextFormatter.max_seq_length = 0
    config.HistoryManager.enabled = False
    App.launch_instance(kernel_class=PythonKernel, config=config)
