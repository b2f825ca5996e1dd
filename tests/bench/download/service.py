"""A stand-in for the GDC, an S3 bucket and the hub, on loopback, that can be told to misbehave."""

import hashlib
import json
import re
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from urllib.parse import parse_qsl, unquote, urlsplit
from uuid import NAMESPACE_OID, uuid5
from xml.sax.saxutils import escape


def md5(content):
    return hashlib.md5(content).hexdigest()


class Service(ThreadingHTTPServer):
    """
    Attributes:
        files: Content by address.
        records: The GDC's records, with flat keys such as `cases.project.project_id`.
        faults: For an address, what goes wrong with its next requests, in turn: a status code,
            or `gated`, `cut`, `corrupt`, `longer`, `no range` or `cut, no range`.
        requests: The address and the Range header of each request so far.
        tokens: The Authorization headers so far.
        page: The most entries on a page of a listing, whatever was asked for.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.records, self.etags = {}, [], {}
        self.faults, self.requests = defaultdict(list), []
        self.tokens = set()
        self.page = 2
        self.before_answer = lambda address: None

    def add_slide(self, name, project, content=None, strategy="Diagnostic Slide", **changes):
        content = Random(name).randbytes(3000) if content is None else content
        record = {
            "file_id": str(uuid5(NAMESPACE_OID, name)),
            "file_name": name,
            "file_size": len(content),
            "md5sum": md5(content),
            "cases.project.project_id": f"TCGA-{project}",
            "data_type": "Slide Image",
            "data_format": "SVS",
            "experimental_strategy": strategy,
            "access": "open",
        } | changes
        self.records.append(record)
        self.files[f"/data/{record['file_id']}"] = content
        return record

    def add_object(self, key, content, multipart=False):
        self.files[f"/{key}"] = content
        self.etags[key] = f"{md5(b'parts')}-7" if multipart else md5(content)

    def fetched(self):
        return [address for address, _ in self.requests if address in self.files]

    def search(self, query):
        tests = [test["content"] for test in json.loads(query["filters"])["content"]]
        found = [r for r in self.records if all(r[t["field"]] in t["value"] for t in tests)]
        # Unsorted results promise no order, not even from one page to the next.
        Random(len(self.requests)).shuffle(found)
        if "sort" in query:
            found.sort(key=lambda record: record[query["sort"].removesuffix(":asc")])
        page = found[int(query["from"]) :][: min(int(query["size"]), self.page)]
        hits = [{key: r[key] for key in query["fields"].split(",") if key in r} for r in page]
        return json.dumps({"data": {"hits": hits, "pagination": {"total": len(found)}}}).encode()

    def list_objects(self, query):
        keys = sorted(key for key in self.etags if key.startswith(query["prefix"]))
        start = int(query.get("continuation-token", "+/0=")[2:-1])
        end = start + self.page
        entries = "".join(
            f"<Contents><Key>{escape(key)}</Key><ETag>&quot;{self.etags[key]}&quot;</ETag>"
            f"<Size>{len(self.files[f'/{key}'])}</Size></Contents>"
            for key in keys[start:end]
        )
        more = f"<NextContinuationToken>+/{end}=</NextContinuationToken>" * (end < len(keys))
        return (
            '<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            f"<IsTruncated>{str(bool(more)).lower()}</IsTruncated>{more}{entries}"
            "</ListBucketResult>"
        ).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service, url = self.server, urlsplit(self.path)
        address, query = unquote(url.path), dict(parse_qsl(url.query))
        service.requests.append((address, self.headers["Range"]))
        service.tokens.add(self.headers["Authorization"])
        service.before_answer(address)
        fault = service.faults[address].pop(0) if service.faults[address] else ""
        if isinstance(fault, int):
            self.answer(fault, b"", {"Retry-After": "7"} if fault == 429 else {})
        elif fault == "gated":
            self.answer(401, b"", {"X-Error-Code": "GatedRepo"})
        elif address in service.files:
            self.send_file(service.files[address], fault)
        elif address == "/files":
            self.answer(200, service.search(query))
        elif address == "/" and query.get("list-type") == "2":
            self.answer(200, service.list_objects(query))
        else:
            self.answer(404, b"")

    def send_file(self, content, fault):
        content = {"corrupt": content[::-1], "longer": content * 2}.get(fault, content)
        status, headers = 200, {}
        if self.headers["Range"] and "no range" not in fault:
            first, last, *_ = *map(int, re.findall(r"\d+", self.headers["Range"])), len(content) - 1
            status, headers = 206, {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
            content = content[first : last + 1]
        self.answer(status, content, headers, 300 if "cut" in fault else None)

    def answer(self, status, content, headers=(), cut=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(content[:cut])

    def log_message(self, *_):
        pass
