"""A node's two device drivers, which speak gRPC with its kubelet.

The device plugin offers eight of example.com/gpu, and fails to allocate them while /run/broken exists.
The DRA driver publishes four devices, of which one is rare. It prepares a claim by making the file
/run/devices/POD/DEVICE for each allocated device, and the pod mounts its own folder.
"""

import json
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

NODE = socket.gethostname()
DRIVER = "dra.example.com"
KUBELET = Path("/var/lib/kubelet")
PLUGIN_SOCKET = KUBELET / "device-plugins/gpu.sock"
DRIVER_SOCKET = KUBELET / f"plugins_registry/{DRIVER}.sock"

prepared: dict[str, Path] = {}


def encode(*fields: tuple[int, bytes | str]) -> bytes:
    """A protobuf message whose fields are all strings or messages, of under 128 bytes each."""
    pairs = [(number, value.encode() if isinstance(value, str) else value) for number, value in fields]
    if any(len(value) > 127 for _, value in pairs):
        raise ValueError("a field is too long for a length of one byte")
    return b"".join(bytes([number << 3 | 2, len(value)]) + value for number, value in pairs)


def decode(message: bytes) -> Iterator[bytes]:
    """The values of such a message, in order."""
    while message:
        end = 2 + message[1]
        yield message[2:end]
        message = message[end:]


def kubectl(*arguments: str, text: str | None = None) -> Any:
    command = ["kubectl", *arguments, "--output=json"]
    return json.loads(subprocess.run(command, input=text, text=True, stdout=subprocess.PIPE, check=True).stdout)


def list_and_watch(_request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
    yield encode(*((1, encode((1, f"gpu-{index}"), (2, "Healthy"))) for index in range(8)))
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait()


def allocate(_request: bytes, context: grpc.ServicerContext) -> bytes:
    if Path("/run/broken").exists():
        context.abort(grpc.StatusCode.INTERNAL, "the GPU does not answer")
    return encode((1, b""))


def get_info(_request: bytes, _context: grpc.ServicerContext) -> bytes:
    return encode((1, "DRAPlugin"), (2, DRIVER), (3, str(DRIVER_SOCKET)), (4, "v1.DRAPlugin"))


def publish(_request: bytes, _context: grpc.ServicerContext) -> bytes:
    """A kubelet deletes the slices of drivers that have not registered, so they are published only now."""
    devices = [{"name": f"{NODE}-{index}", "attributes": {"rare": {"bool": index == 2}}} for index in range(4)]
    pool = {"name": NODE, "generation": 1, "resourceSliceCount": 1}
    resource_slice = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": NODE},
        "spec": {"driver": DRIVER, "nodeName": NODE, "pool": pool, "devices": devices},
    }
    kubectl("apply", "--validate=false", "--filename=-", text=json.dumps(resource_slice))
    return b""


def prepare(request: bytes, _context: grpc.ServicerContext) -> bytes:
    replies = []
    for claim in decode(request):
        namespace, uid, name = (field.decode() for field in decode(claim))
        status = kubectl("get", "resourceclaim", name, "--namespace", namespace)["status"]
        folder = prepared[uid] = Path("/run/devices", status["reservedFor"][0]["name"])
        folder.mkdir(exist_ok=True)
        results = status["allocation"]["devices"]["results"]
        for result in results:
            (folder / result["device"]).touch()
        devices = [(1, encode((1, one["request"]), (2, one["pool"]), (3, one["device"]))) for one in results]
        replies.append((1, encode((1, uid), (2, encode(*devices)))))
    return encode(*replies)


def unprepare(request: bytes, _context: grpc.ServicerContext) -> bytes:
    uids = [list(decode(claim))[1].decode() for claim in decode(request)]
    for uid in prepared.keys() & uids:
        shutil.rmtree(prepared.pop(uid))
    return encode(*((1, encode((1, uid), (2, b""))) for uid in uids))


def serve(path: Path, services: dict[str, dict[str, Any]]) -> grpc.Server:
    server = grpc.server(ThreadPoolExecutor(4))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(*one) for one in services.items()])
    server.add_insecure_port(f"unix://{path}")
    server.start()
    return server


def unary(method: Callable[[bytes, grpc.ServicerContext], bytes]) -> Any:
    return grpc.unary_unary_rpc_method_handler(method)


def main() -> None:
    registration = {"GetInfo": unary(get_info), "NotifyRegistrationStatus": unary(publish)}
    dra = {"NodePrepareResources": unary(prepare), "NodeUnprepareResources": unary(unprepare)}
    plugin: dict[str, Any] = {
        "GetDevicePluginOptions": unary(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": unary(allocate),
    }
    servers = [
        serve(DRIVER_SOCKET, {"pluginregistration.Registration": registration, "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": dra}),
        serve(PLUGIN_SOCKET, {"v1beta1.DevicePlugin": plugin}),
    ]
    with grpc.insecure_channel(f"unix://{KUBELET}/device-plugins/kubelet.sock") as channel:
        request = encode((1, "v1beta1"), (2, PLUGIN_SOCKET.name), (3, "example.com/gpu"))
        register: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/v1beta1.Registration/Register")
        register(request, wait_for_ready=True)
    # A kubelet that starts deletes the plugin's socket. The node then starts this program again.
    while PLUGIN_SOCKET.exists():
        time.sleep(0.5)
    for server in servers:
        server.stop(0).wait()


if __name__ == "__main__":
    main()
