"""Real servers on loopback, and a link to them that can be slow or break."""

import contextlib
import getpass
import os
import queue
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest
from conftest import BIN

HAS_GRPC = (BIN.parent / "lib/libopscope_remote.so").exists()


@contextlib.contextmanager
def serving(folder, *options, listen="127.0.0.1:0"):
    """Gives the process, with its `address`."""
    command = [BIN / "opscope", "serve", "--listen", listen, "--cache", "cache"]
    with subprocess.Popen(
        [*command, *map(str, options)], cwd=folder, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            process.address = process.stdout.readline().split()[-1]
            yield process
        finally:
            process.terminate()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def children_of(process):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(path.read_text().rpartition(")")[2].split()[1]) == process.pid:
                found.append(int(path.parent.name))
    return found


class Link(contextlib.AbstractContextManager):
    """Forwards a port, and counts the bytes each way. `on_reply` is told the count so far."""

    def __init__(self, address, delay=0.0, on_reply=lambda total: None):
        self.target = ("127.0.0.1", int(address.rpartition(":")[2]))
        self.delay, self.on_reply = delay, on_reply
        self.bytes = {"up": 0, "down": 0}
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.spawn(self.accept)

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    @staticmethod
    def spawn(work, *arguments):
        def quietly():
            with contextlib.suppress(OSError):
                work(*arguments)

        threading.Thread(target=quietly, daemon=True).start()

    def accept(self):
        while True:
            client, server = self.listener.accept()[0], socket.create_connection(self.target)
            for way, source, sink in (("up", client, server), ("down", server, client)):
                on_the_way = queue.Queue(16)
                self.spawn(self.receive, way, source, on_the_way)
                self.spawn(self.deliver, sink, on_the_way)

    def receive(self, way, source, on_the_way):
        try:
            while data := source.recv(1 << 16):
                self.bytes[way] += len(data)
                if way == "down":
                    self.on_reply(self.bytes[way])
                on_the_way.put((time.monotonic() + self.delay, data))
        finally:
            on_the_way.put(None)

    @staticmethod
    def deliver(sink, on_the_way):
        while item := on_the_way.get():
            time.sleep(max(item[0] - time.monotonic(), 0))
            sink.sendall(item[1])
        sink.shutdown(socket.SHUT_RDWR)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def sshd(folder):
    """OpenSSH's server, with keys of its own and no port: ssh starts it for each connection.

    Returns an address, and the environment for a client.
    """
    root = Path(os.environ.get("OPSCOPE_SSHD", "/"))
    if not (root / "usr/sbin/sshd").exists():
        pytest.skip("there is no sshd; ./dev test unpacks one")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    server = []
    if os.geteuid() == 0:  # Then it wants a folder and a user to give up its rights to.
        Path("/run/sshd").mkdir(exist_ok=True)
        users = Path("/etc/passwd").read_text() + "sshd:x:65534:65534::/run/sshd:/bin/false\n"
        (folder / "users").write_text(users)
        server += ["LD_PRELOAD=libnss_wrapper.so", "NSS_WRAPPER_GROUP=/etc/group"]
        server += [f"NSS_WRAPPER_PASSWD={folder}/users"]
    server += [f"{root}/usr/sbin/sshd -i -f {folder}/sshd.conf"]
    parts = {"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"}  # From OpenSSH 9.8.
    paths = {key: root / "usr/lib/openssh" / name for key, name in parts.items()}
    (folder / "sshd.conf").write_text(
        f"HostKey {folder}/host\nStrictModes no\nAuthorizedKeysFile {folder}/user.pub\n"
        f"AuthenticationMethods publickey\nSetEnv XDG_CACHE_HOME={folder}/cache\n"
        + "".join(f"{key} {path}\n" for key, path in paths.items() if path.exists())
    )
    (folder / "known").write_text(f"board {(folder / 'host.pub').read_text()}")
    (folder / "ssh.conf").write_text(
        f"IdentityFile {folder}/user\nUserKnownHostsFile {folder}/known\nBatchMode yes\n"
        f"RemoteCommand tmux attach\nRequestTTY force\nProxyCommand env {' '.join(server)}\n"
    )
    return f"ssh://{getpass.getuser()}@board", {"OPSCOPE_SSH": f"ssh -F {folder}/ssh.conf"}
