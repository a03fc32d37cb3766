"""ipykernel's application, changed so that it loses no output and opens no TCP port."""

import codecs
import os
import select
import threading

import zmq
from ipykernel import iostream, kernelapp
from zmq.eventloop.zmqstream import ZMQStream

CHUNK = 256 * 1024


class WaitingStream(iostream.OutStream):
    """Makes code wait when it prints faster than the caller reads, as a pipe would."""

    flush_timeout = None

    def __init__(self, *args, **kwargs):
        self._unflushed = 0
        self._fd_lock = threading.Lock()
        self._fd_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        super().__init__(*args, **kwargs)

    def write(self, string):
        if not isinstance(string, str):
            return super().write(string)
        for start in range(0, len(string), CHUNK):
            # One lone surrogate would cost the whole message.
            chunk = string[start : start + CHUNK].encode(errors="replace").decode()
            self._unflushed += super().write(chunk)
            if self._unflushed >= CHUNK:
                self.flush()
        return len(string)

    def flush(self):
        self._unflushed = 0
        super().flush()

    def drain_fd(self):
        """Forwards what child processes and C code have written. False once the pipe is closed."""
        with self._fd_lock:
            poll = select.poll()
            poll.register(self._fid, select.POLLIN)
            if not poll.poll(0):
                return True
            data = os.read(self._fid, CHUNK)
            self.write(self._fd_decoder.decode(data))
            return bool(data)

    def _watch_pipe_fd(self):
        while self._should_watch and select.select([self._fid], [], []) and self.drain_fd():
            pass


class PrivateIOPubThread(iostream.IOPubThread):
    """Takes forked children's output over IPC. ipykernel uses 127.0.0.1, which is public here."""

    def __init__(self, socket, **kwargs):
        self._pipe_address = f"{socket.last_endpoint.decode()}-forks"
        super().__init__(socket, **kwargs)

    def _setup_pipe_in(self):
        self._pipe_uuid = os.urandom(16)
        socket = self.socket.context.socket(zmq.PULL)
        socket.linger = 0
        socket.bind(self._pipe_address)
        self._pipe_in = ZMQStream(socket, self.io_loop)
        self._pipe_in.on_recv(self._handle_pipe_msg)

    def _setup_pipe_out(self):
        context = zmq.Context()
        socket = context.socket(zmq.PUSH)
        socket.linger = 3000
        socket.connect(self._pipe_address)
        return context, socket


class App(kernelapp.IPKernelApp):
    outstream_class = "sandbar_kernel.app.WaitingStream"

    def init_iopub(self, context):
        socket = context.socket(zmq.XPUB)
        socket.linger = 1000
        socket.sndhwm = 8
        socket.xpub_nodrop = True
        self.iopub_port = self._bind_socket(socket, self.iopub_port)
        self.configure_tornado_logger()
        self.iopub_thread = PrivateIOPubThread(socket, pipe=True, session=self.session)
        self.iopub_thread.start()
        self.iopub_socket = self.iopub_thread.background_socket
