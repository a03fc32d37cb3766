"""Ways in which a FUSE mount can hang. Each prints a line once it does, or is about to."""
import glob, mmap, os, signal, socket, struct, subprocess, sys, threading, time


def own_mount(folder):
    """A server with a thread that waits for it. It cannot exit, as that thread keeps the device open."""
    ours, theirs = socket.socketpair()
    env = {"_FUSE_COMMFD": str(theirs.fileno())}
    subprocess.run(["/usr/bin/fusermount3", folder], env=env, pass_fds=[theirs.fileno()], check=True)
    [device] = socket.recv_fds(ours, 1, 1)[1]
    [unique] = struct.unpack_from("Q", os.read(device, 1 << 20), 8)
    os.write(device, struct.pack("IiQII", 80, 0, unique, 7, 31).ljust(80, b"\0"))
    threading.Thread(target=os.stat, args=[f"{folder}/file"]).start()
    os.read(device, 1 << 20)
    print("hung", flush=True)


def locked_file(mounted, server, ordinary):
    """Writes a page that a stopped server has to bring. Linux holds the ordinary file's lock meanwhile."""
    page = mmap.mmap(os.open(mounted, os.O_RDONLY), 0, flags=mmap.MAP_PRIVATE)
    file = os.open(ordinary, os.O_WRONLY | os.O_CREAT)
    os.write(file, bytes(1 << 20))
    os.kill(int(server), signal.SIGSTOP)
    # The signal takes effect later, and a thread that still runs would bring the page.
    while not all("\nState:\tT" in open(path).read() for path in glob.glob(f"/proc/{server}/task/*/status")):
        time.sleep(0.01)
    print("hung", flush=True)
    os.write(file, page)


globals()[sys.argv[1]](*sys.argv[2:])
