"""orch reads a policy that Nomad holds as Nomad does, or else leaves the verdict to Nomad."""

import contextlib
import json

import pytest

from harness import JsonExec, unique, wait_until
from harness.drivers import RAW_EXEC
from harness.native_exec import NativeExec, start_frame
from harness.sessions import EXEC

pytestmark = [pytest.mark.in_nomad(RAW_EXEC), pytest.mark.promise, pytest.mark.own_token,
              pytest.mark.full]

RIGHTS = json.dumps(["read-job", *EXEC])
GRANT = f"capabilities = {RIGHTS}"
HOST = 'capabilities = ["alloc-node-exec"]'
READ, WRITE, DENY = (f'policy = "{name}"' for name in ("read", "write", "deny"))


def block(*lines, label="default"):
    return "\n".join([f'namespace "{label}" {{', *lines, "}\n"])


def as_json(body):
    return f'{{"namespace": {body}}}'.replace("GRANT", f'"capabilities": {RIGHTS}')


POLICIES = {
    "plain": block(GRANT),
    "shorthand": block(WRITE, HOST),
    "reader": block(READ),
    "denied in the list": block(WRITE, 'capabilities = ["alloc-node-exec", "deny"]'),
    "empty shorthand": block('policy = ""', GRANT),
    "one line": f'namespace "default" {{ {WRITE} {HOST} }}',
    "commas": f'namespace "default" {{ {WRITE}, {HOST[:-1]},], }},',
    "bare label": f"namespace default {{ {GRANT} }}",
    "quoted names": f'"namespace" "default" {{ "capabilities" = {RIGHTS} }}',
    "capitals": f'Namespace "default" {{ Capabilities = {RIGHTS} }}',
    "label in capitals": block(GRANT, label="DEFAULT"),
    "brace on its own line": f'namespace "default"\n{{\n{GRANT}\n}}',
    "name beside a label": block('name = "default"', GRANT, label="other"),
    "other name beside the label": block('name = "other"', GRANT),
    "two labels": f'namespace "default" "other" {{ {GRANT} }}',
    "comments": f"# a\n// b\n/* {block(DENY)} */\n" + block(f"{GRANT} # {DENY}"),
    "Windows": "# a\r\n" + block(GRANT).replace("\n", "\r\n"),
    "carriage return before a grant": block(READ, f"# a\r{GRANT}"),
    "carriage return before a deny": block(GRANT, f"# a\r{DENY}"),
    "escapes": block(GRANT, label="d\\u0065fault"),
    "byte escapes": block(GRANT, label="d\\x65f\\141ult"),
    "here document": block(GRANT, f"note = <<EOF\n{DENY}\nEOF"),
    "indented end of a here document": block(GRANT, f"note = <<EOF\n  EOF\n{DENY}\nx = <<EOF\nEOF"),
    "interpolation": block(GRANT, 'note = "${lookup("a", "}")}"'),
    "numbers": block(GRANT, "a = 0x1f", "b = 010", "c = 1e3"),
    "names beyond ASCII": block(GRANT, 'propriétaire = "é"'),
    "unknown names": block(GRANT, 'owner = "a"', f"notes {{ {DENY} }}"),
    "unknown block": block(GRANT) + "future { a = 1 }",
    "allow_exec before a grant": block('allow_exec = [["ls"], ["id"]]', label="*") + block(GRANT),
    "variables": block(GRANT, 'variables { path "*" { capabilities = ["deny"] } }'),
    "variables alone, over a pattern": (
        block(GRANT, label="*") + block('variables { path "*" { capabilities = ["read"] } }')),
    "newer capabilities": block(GRANT.replace("[", '["host-volume-read", "gc-allocation", ')),
    "newer blocks": block(GRANT) + f'sentinel {{ {READ} }}\nnode_pool "a_*" {{ {READ} }}',
    "operator's capabilities": block(GRANT) + 'operator { capabilities = ["snapshot-save"] }',
    "node twice": block(GRANT) + f"node {{ {READ} }}\nnode {{ {WRITE} }}",
    "list twice": block('capabilities = ["read-job"]', f"capabilities = {json.dumps(EXEC)}"),
    "list twice, deny first": block('capabilities = ["deny"]', GRANT),
    "deny, then write": block(DENY, WRITE, HOST),
    "write, then deny": block(WRITE, DENY, HOST),
    "block twice": block(WRITE) + block(HOST),
    "deny block first": block(DENY) + block(GRANT),
    "deny block last": block(GRANT) + block(DENY),
    "exact over pattern": block(DENY, label="*") + block(GRANT),
    "empty over pattern": block(GRANT, label="*") + block(),
    "empty pattern over pattern": block(GRANT, label="*") + block(label="d*"),
    "longer pattern": block(DENY, label="d*") + block(GRANT, label="de*"),
    "many stars": block(DENY, label="*d*e***") + block(GRANT, label="def*"),
    "pattern of the whole name": block(DENY, label="default*") + block(GRANT),
    "overlapping ends": block(GRANT, label="defa*ault"),
    "repeated part": block(GRANT, label="*t*t"),
    **{f"tie of {len(labels)}, for {winner}": "".join(
        block(GRANT if label == winner else READ, label=label) for label in labels)
       for labels in (("de*", "*lt"), ("de*", "*lt", "d*t", "de**")) for winner in labels},
    "JSON": as_json('{"default": {GRANT}}'),
    "JSON of two": as_json('{"*": {"policy": "deny"}, "default": {GRANT}}'),
    "JSON with null": as_json('{"default": {"policy": null, GRANT}}'),
    "JSON with an empty list": as_json('{"*": {GRANT}, "default": {"capabilities": []}}'),
    "JSON with an empty block": as_json('{"*": {GRANT}, "default": {}}'),
    "JSON with a key twice": as_json('{"default": {"policy": "deny"}, "default": {GRANT}}'),
    "JSON with variables alone": as_json(
        '{"*": {GRANT}, "default": {"variables": {"path": {"a": {"capabilities": ["deny"]}}}}}'),
    "JSON with objects alone": as_json('{"default": {"notes": {GRANT}}}'),
    "JSON with a deny of variables, and a grant": as_json(
        '{"default": {"variables": {"path": {"a": {"capabilities": ["deny"]}}}},'
        ' "default": {GRANT}}'),
    "JSON with variables": as_json(
        '{"default": {GRANT, "variables": {"path": {"a": {"capabilities": ["deny"]}}}}}'),
    "JSON with a deny after allow_exec": as_json(
        '{"*": {GRANT, "allow_exec": [["ls"]]}, "default": {"policy": "deny"}}'),
    "JSON with a grant after allow_exec": as_json(
        '{"other": {"policy": "read", "allow_exec": [["ls"]]}, "default": {GRANT}}'),
    "JSON with a comment": as_json('{"default": {"//": "note", GRANT}}'),
    "JSON with more after it": as_json('{"default": {GRANT}}') + " {}",
}
# Written as Nomad's manual has it, so that orch's own rights must work beside them.
ORDINARY = {"plain", "shorthand", "variables", "newer capabilities", "newer blocks", "Windows",
            "comments", "unknown names", "block twice", "JSON", "JSON with variables"}


def ask_nomad(nomad, alloc, token):
    """None if Nomad closes the connection without a word, as it sometimes does."""
    with JsonExec(nomad.api.with_token(token), alloc["ID"], ["echo"]) as caller:
        with contextlib.suppress(OSError):
            caller.close_stdin()
        while not caller.stdout and not caller.ended:
            caller.receive()
        assert not caller.close_reason or "Permission denied" in caller.close_reason
        return "runs" if caller.stdout else caller.close_reason


def runs_through(gateway, alloc, token):
    with NativeExec(gateway.api.with_token(token)) as caller:
        caller.send(start_frame(alloc, "true"))
        caller.until(lambda: caller.error or caller.session_id)
        assert not caller.error or caller.error[0] in (403, 404), caller.error
        return not caller.error


def test_verdict_is_nomads(cluster, alloc):
    nomad, faults, verdicts = cluster.behind, [], {}
    for title, text in POLICIES.items():
        name = unique("policy")
        stored = nomad.api.request("PUT", f"/v1/acl/policy/{name}", {"Name": name, "Rules": text})
        if stored.status != 200:  # each version refuses a few
            continue
        token = nomad.create_token(name)["SecretID"]
        verdicts[title] = nomads = wait_until(lambda: ask_nomad(nomad, alloc, token)) == "runs"
        view = cluster.api.with_token(token).get("/v1/access/self")
        if runs_through(cluster, alloc, token) != nomads:
            faults.append(f"{title}: Nomad says {nomads}, and the gateway does not")
        if view["May"]["Exec"] != (nomads and not view["PolicyFault"]):
            faults.append(f"{title}: Nomad says {nomads}, and orch reads {view['May']}")
        if view["PolicyFault"] and title in ORDINARY:
            faults.append(f"{title}: {view['PolicyFault']}")
    assert not faults, "\n".join(faults)
    assert verdicts["plain"] and not verdicts["reader"] and len(verdicts) > 0.8 * len(POLICIES)
