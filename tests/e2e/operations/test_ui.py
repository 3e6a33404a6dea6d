"""How the browser terminal's files are served. What the page does is in tests/browser."""

import re
from urllib.parse import urljoin

import pytest


@pytest.fixture
def visitor(cluster):
    return cluster.api.with_token("")


@pytest.mark.parametrize("path", ["/", "/ui"])
def test_redirect_keeps_a_path_prefix(visitor, path):
    reply = visitor.request("GET", path)
    assert reply.status == 302
    for base in "https://example.test", "https://example.test/a/b":
        assert urljoin(base + path, reply.headers["Location"]) == base + "/ui/"


@pytest.mark.parametrize("name, kind", [
    ("", "text/html"), ("main.js", "text/javascript"), ("main.css", "text/css")])
def test_file_needs_no_token_and_is_revalidated(visitor, name, kind):
    path = f"/ui/{name}"
    reply = visitor.request("GET", path)
    assert reply.status == 200
    assert reply.headers["Content-Type"] == f"{kind}; charset=utf-8"
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert reply.headers["Referrer-Policy"] == "no-referrer"
    assert reply.headers["Cache-Control"] == "no-cache"
    tag = reply.headers["ETag"]
    assert visitor.request("HEAD", path).headers["ETag"] == tag
    for known in tag, f"W/{tag}", f'"old", {tag}':
        assert visitor.request("GET", path, headers={"If-None-Match": known}).status == 304
    assert visitor.request("GET", path, headers={"If-None-Match": '"old"'}).body == reply.body


def test_policy_allows_no_inline_script_no_frame_and_no_other_site(visitor):
    header = visitor.request("GET", "/ui/").headers["Content-Security-Policy"]
    policy = {name: sources for name, *sources in map(str.split, header.split(";"))}
    assert policy["script-src"] == ["'self'"]
    for name in "default-src", "frame-ancestors", "base-uri", "form-action":
        assert policy[name] == ["'none'"]
    for sources in policy.values():
        assert all(source.startswith("'") or source == "data:" for source in sources)


def test_every_file_that_is_referred_to_is_served(visitor):
    pending, seen = {""}, set()
    while pending:
        seen.add(name := pending.pop())
        reply = visitor.request("GET", f"/ui/{name}")
        assert reply.status == 200, name
        pending |= set(re.findall(r'"\./([\w-]+\.(?:js|css|svg))"', reply.text)) - seen
    assert {"main.js", "main.css"} <= seen


@pytest.mark.parametrize("path", [
    "/ui/absent.js", "/ui/../v1/jobs", "/ui//main.js", "/ui/main.js/", "/ui/%00", "/uix"])
def test_other_paths_are_not_found(visitor, path):
    assert visitor.request("GET", path).status == 404


def test_files_cannot_be_written(visitor):
    reply = visitor.request("PUT", "/ui/main.js", b"x")
    assert (reply.status, reply.headers["Allow"]) == (405, "GET, HEAD")
