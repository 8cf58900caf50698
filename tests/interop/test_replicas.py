"""`examples/replicas`, and TLS, with a real nginx."""

import json

import httpx2
import pytest

from conftest import CLIENTS, GATEWAY, HERE, World, free_port
from test_generations import SERVER, both_ways

EXAMPLE = HERE.parent.parent / "examples/replicas"


def start_nginx(world: World, sites: str, port: int) -> None:
    paths = "".join(
        f"{kind}_temp_path tmp;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    )
    config = world.home / "nginx.conf"
    process = "daemon off; master_process off; pid pid; events {}"
    config.write_text(f"{process} http {{ access_log off; {paths} {sites} }}")
    world.listen("nginx", "-e", "stderr", "-p", world.home, "-c", config, port=port)


def calls_served(replica: int) -> int:
    metrics = httpx2.get(
        f"http://127.0.0.1:{replica}/metrics", headers={"Authorization": "Bearer token"}
    )
    lines = metrics.text.splitlines()
    return sum(int(line.split()[-1]) for line in lines if line.startswith("gateway_tool_calls"))


def test_two_replicas_serve_both_generations_and_outlive_each_other(world: World) -> None:
    program = {"command": SERVER[0], "args": SERVER[1:]}
    world.configure(
        {"old": program | {"protocol": "2025-11-25"}, "new": program | {"protocol": "2026-07-28"}}
    )
    world.env["GATEWAY_TOKEN"] = "token"
    replicas = [world.listen(GATEWAY, "serve", "--http", "{port}") for _ in range(2)]
    site = (
        (EXAMPLE / "nginx.conf")
        .read_text()
        .replace("listen 8000", f"listen 127.0.0.1:{(port := free_port())}")
    )
    for number, replica in enumerate(replicas, 1):
        site = site.replace(f"gateway-{number}:8080", f"127.0.0.1:{replica}")
    start_nginx(world, site, port)
    calls = both_ways("old__greet") + both_ways("new__greet") + both_ways("old__count")

    def check(sdk: str, modern: bool, user: str) -> None:
        headers = {"Authorization": "Bearer token", "X-Gateway-Affinity": user}
        entry = {"url": f"http://localhost:{port}/mcp", "headers": headers}
        outcomes = world.drive(sdk, entry, modern, calls)["outcomes"]
        assert [outcome["text"] for outcome in outcomes[:4]] == 4 * ["Hello, Ada"]
        assert outcomes[-1]["progress"] == [1, 2]

    for sdk in CLIENTS:
        for modern in [False, True]:
            check(sdk, modern, f"{sdk}-{modern}")
    for user in range(30):
        if all(map(calls_served, replicas)):
            break
        check("typescript", True, f"user-{user}")
    assert all(map(calls_served, replicas))

    world.started[0].terminate()
    assert world.started[0].wait(60) == 0
    for modern in [False, True]:
        check("typescript", modern, f"typescript-{modern}")


@pytest.mark.parametrize("trust", ["caFile", "SSL_CERT_FILE"])
def test_a_private_certificate_authority_must_be_named(world: World, trust: str) -> None:
    def issue(name: str, *options: str) -> None:
        files = ["-keyout", f"{world.home}/{name}.key", "-out", f"{world.home}/{name}.pem"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        world.run("openssl", "req", "-x509", *key, "-subj", f"/CN={name}", *files, *options)

    issue("ca")
    extensions = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:false"]
    issue("site", "-CA", f"{world.home}/ca.pem", "-CAkey", f"{world.home}/ca.key", *extensions)
    server, port = world.listen(*SERVER, "{port}"), free_port()
    keys = "ssl_certificate site.pem; ssl_certificate_key site.key;"
    location = f"location / {{ proxy_pass http://127.0.0.1:{server}; proxy_http_version 1.1; }}"
    start_nginx(world, f"server {{ listen 127.0.0.1:{port} ssl http2; {keys} {location} }}", port)
    entry = {"url": f"https://localhost:{port}/mcp"}

    world.configure({"private": entry})
    checks = json.loads(world.attempt(GATEWAY, "doctor", "--json").stdout)["checks"]
    assert ["caFile" in check["hint"] for check in checks if check["status"] == "fail"] == [True]

    if trust == "caFile":
        world.configure({"private": entry | {"caFile": "~/ca.pem"}})
    else:
        world.env[trust] = f"{world.home}/ca.pem"
    assert "counted" in world.run(GATEWAY, "tools", "call", "private__count")
