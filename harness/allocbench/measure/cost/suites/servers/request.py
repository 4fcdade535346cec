"""The request that `extends = "wrk"` sends: its method, path, headers and body."""

import re
from dataclasses import replace

from allocbench.base.toml import Table
from allocbench.model.cost import BenchmarkCase
from allocbench.model.servers import Question, Server

KEYS = ("method", "path", "headers", "body", "body_file")
# These two are as workloads/loads/wrk.toml has them.
_SCRIPT, _READY = "report.lua", Question("GET / HTTP/1.0\r\n\r\n", expect=r"\AHTTP/1\.[01] [23]")
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_MOST_BODY_BYTES = 1 << 20


def _lua(data: str | bytes) -> str:
    """Write a Lua string in which nothing can be read as code, or as one of our placeholders."""
    data = data.encode() if isinstance(data, str) else data
    return '"' + "".join(chr(b) if bytes([b]).isalnum() else f"\\{b:03}" for b in data) + '"'


def _body(table: Table) -> bytes | None:
    if "body" in table and "body_file" in table:
        raise table.error("body_file", "give either body or body_file, not both")
    if "body_file" not in table:
        return table.get("body", str).encode() if "body" in table else None
    path = table.path.parent / table.get("body_file", str)
    if not path.is_file() or path.stat().st_size > _MOST_BODY_BYTES:
        raise table.error("body_file", f"{path} must be a file of at most 1 MiB")
    return path.read_bytes()


def _headers(table: Table) -> dict[str, str]:
    headers = table.scalars("headers")
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name) or re.search(r"[\r\n]", value):
            raise table.error(f"headers.{name}", "is not a header's name with one line of text")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise table.error(f"headers.{name}", "follows from the body, so leave it out")
    # wrk adds a Host of its own unless it finds one with this spelling.
    return {"Host" if name.lower() == "host" else name: value for name, value in headers.items()}


def applied(table: Table, case: BenchmarkCase, server: Server) -> tuple[BenchmarkCase, Server]:
    """Make wrk send the benchmark's request, and make the default check on readiness fit it."""
    if not (given := [key for key in KEYS if key in table]):
        return case, server
    if _SCRIPT not in case.files or not any(word.endswith(_SCRIPT) for word in server.load):
        raise table.error(given[0], 'needs the load that extends = "wrk" supplies')
    body, headers = _body(table), _headers(table)
    method = table.get("method", str, "GET" if body is None else "POST")
    path = table.get("path", str, "/")
    if not _TOKEN.fullmatch(method):
        raise table.error("method", f"'{method}' is not a method such as GET or PUT")
    if not re.fullmatch(r"/[!-~]*", path):
        raise table.error("path", "must start with /, and spell spaces and accents as in %20")
    lines = [f"wrk.method = {_lua(method)}", f"wrk.path = {_lua(path)}"]
    lines += [f"wrk.headers[{_lua(name)}] = {_lua(value)}" for name, value in headers.items()]
    lines += [] if body is None else [f"wrk.body = {_lua(body)}"]
    files = case.files | {_SCRIPT: "\n".join([*lines, case.files[_SCRIPT]])}
    if server.ready == _READY:
        # The service need have no page at /. An error on the real request still fails the load.
        server = replace(server, ready=replace(_READY, expect=r"\AHTTP/1\.[01] \d"))
    return replace(case, files=files), server
