"""Every kind of caller that orch's own rights make, and what the rows that heed those rights owe
each. It is the same alone and in front of Nomad.
"""

import dataclasses
import getpass
import uuid

from harness import unique, wait_until
from harness.execs import command
from harness.native_exec import NativeExec, start_frame
from harness.sessions import EXEC, orch_rules, rules

from .team import Team

# In the name of everything that belongs to the namespace under test, and so in no answer to others.
MARK = "private"
LOGIN_METHOD = "grantees"
OVER_SESSIONS = "session-read", "session-watch", "session-join", "session-kill"
ORCH_RIGHTS = (*EXEC, "alloc-exec-as", "alloc-port-forward", "alloc-reverse-forward",
               *OVER_SESSIONS, "access-request", "access-approve")
LISTED = "allow_exec"  # stands among a grantee's rights for LISTED_COMMANDS
LISTED_COMMANDS = [["touch", "*"]]
ALL = (*ORCH_RIGHTS, LISTED)
PERSON = "being a person"  # likewise
FAULTY = 'namespace "unrelated" {\n  policy = "read"\n  orch_job = ["other"]\n}'
UNREADABLE = 'namespace "unrelated" {\n  policy = "read"\n  mask = 0xff\n}'  # to orch alone


def new_id():
    return str(uuid.uuid4())


def start_terminal(api, alloc, stack):
    """The ID of a new session, once it is stored."""
    caller = stack.enter_context(NativeExec(api))
    caller.send(start_frame(alloc, "cat", Tty=True, ResumeSecret=new_id(), Reason=MARK))
    caller.until(lambda: caller.session_id)
    wait_until(lambda: api.request("GET", f"/v1/session/{caller.session_id}").status == 200)
    return caller.session_id


@dataclasses.dataclass
class Grantee:
    """`rights` are those that count in the job under test. Where a row should heed none of them,
    one that `is_broad` stands for the narrower ones.
    """

    name: str
    token: str
    rights: set
    reads_job: bool
    is_broad: bool
    is_denied: bool = False

    def has(self, *rights):
        return self.rights.issuperset(rights)

    def has_any(self, *rights):
        return not self.rights.isdisjoint(rights)


@dataclasses.dataclass
class Attempt:
    """One way to use a row. `aim` holds the arguments that name its object, or is a function that
    makes a new object for a call that uses it up.

    Whoever `may` is served. Whoever only `sees` the object is denied. Anybody else gets the answer
    that an absent object would bring. A list serves all, and shows the object to whoever `may`.
    """

    method: str
    aim: object
    may: object
    sees: object = None
    args: dict = dataclasses.field(default_factory=dict)

    def __post_init__(self):
        self.renew()

    def renew(self):
        self.names = self.aim() if callable(self.aim) else self.aim


def absent_like(name):
    return new_id()[:len(name)] if MARK not in name else "absent"


class Grantees:
    """The callers, around `alloc`: a raw_exec task in the namespace MARK, with an action MARK.

    A gateway must list LOGIN_METHOD in `person_methods`. Nomad 1.6 `is_old`: it has neither actions
    nor persons, so that nobody may use those.
    """

    def __init__(self, cluster, alloc, stack, is_in_nomad=False, is_old=False):
        self.cluster, self.alloc, self.stack = cluster, alloc, stack
        self.is_in_nomad, self.is_old = is_in_nomad, is_old
        self.traces = cluster.directory / "traces"
        self.traces.mkdir()
        self.allowed_traces = set()
        self.team = stack.enter_context(Team(cluster, [LOGIN_METHOD]))
        self.asker = self.grantee("the asker", PERSON, "access-request")
        self.all = [*self.kinds(), *(self.kinds_in_nomad() if is_in_nomad else ())]
        self.attempts = [*self.execs(), *self.over_sessions(), *self.over_requests()]
        self.methods = {attempt.method for attempt in self.attempts}

    def grantee(self, name, *rights, job=None, also="unrelated", reads_job=True, voided_by=None,
                is_broad=False):
        """The rights are for the job under test, or `job` in its place, and `also` for another.
        `voided_by` is a second policy.
        """
        cluster = self.cluster
        policy = cluster.policy(orch_rules(
            *(right for right in rights if right in ORCH_RIGHTS), namespace=MARK,
            jobs=[also, job or self.alloc["JobID"]], capabilities=["read-job"] * reads_job,
            commands=LISTED_COMMANDS if LISTED in rights else None))
        if PERSON in rights:
            token = self.team.person(claims={"policy": policy}).token
        else:
            more = [cluster.policy(voided_by)] if voided_by else []
            token = cluster.create_token(policy, *more)
        counting = set() if job or voided_by else set(rights) - ({PERSON} if self.is_old else set())
        return Grantee(name, token["SecretID"], counting, reads_job, is_broad)

    def kinds(self):
        new, other = self.grantee, self.alloc["JobID"] + "-*"
        yield new("all rights", PERSON, *ALL, is_broad=True)
        yield new("all rights, no read-job", PERSON, *ALL, reads_job=False, is_broad=True)
        yield new("all in another job", PERSON, *ALL, job=other)
        yield new("all in another job, no read-job", PERSON, *ALL, job=other, reads_job=False)
        denied = new("all and a deny", *ALL, voided_by=rules("deny", namespace=MARK))
        yield dataclasses.replace(denied, reads_job=False, is_denied=True)
        for right in ALL:
            yield new(right, right)
        for right in "alloc-exec", LISTED, "access-request", "alloc-exec-as", "session-join":
            yield new(f"{right} on hosts", right, "alloc-node-exec")
        for right in "access-request", "access-approve":
            yield new(f"a person with {right}", PERSON, right, "alloc-node-exec")
        if self.is_old:
            return
        for name, job_id in ("here", self.alloc["JobID"]), ("elsewhere", "other"):
            granted = new(f"a person granted access {name}", PERSON, "access-request",
                          "alloc-node-exec", also="other")
            request = self.new_request(granted, job_id)["AccessRequestID"]
            self.cluster.api.put(f"/v1/access/request/{request}/approve", {})
            granted.rights |= {"alloc-exec"} if name == "here" else set()
            yield granted

    def kinds_in_nomad(self):
        yield self.grantee("all and a faulty attribute", *ALL, voided_by=FAULTY)
        yield self.grantee("all and an unreadable policy", *ALL, voided_by=UNREADABLE)

    def new_request(self, asker=None, job_id=None):
        if self.is_old:
            return {"AccessRequestID": new_id()}
        made = self.cluster.api.with_token((asker or self.asker).token).put(
            "/v1/access/requests", namespace=MARK,
            body={"JobID": job_id or self.alloc["JobID"], "Duration": "1h", "Reason": MARK})
        return {"AccessRequestID": made["ID"]}

    def new_session(self):
        return {"SessionID": start_terminal(self.cluster.api, self.alloc, self.stack)}

    def execs(self):
        def sees(who):
            return who.reads_job or who.has_any("alloc-exec", "alloc-port-forward",
                                                "alloc-reverse-forward", LISTED)

        def start(aim, may, **args):
            return Attempt("Exec.Start", aim, may, sees, args)

        def may_exec(who):
            return who.has(*EXEC)

        alloc, job = {"AllocID": self.alloc["ID"]}, {"JobID": self.alloc["JobID"]}
        unlisted = ["env", "touch", "{trace}"]
        for aim in alloc, {"AllocID": self.alloc["ID"][:8]}, job:
            yield start(aim, may_exec, Cmd=unlisted)
        yield start(alloc, lambda who: may_exec(who) or who.has(LISTED, "alloc-node-exec"),
                    Cmd=["touch", "{trace}"])
        yield start(alloc, lambda who: who.has(*EXEC, "alloc-exec-as"), Cmd=unlisted,
                    User=getpass.getuser())
        yield start(alloc, may_exec, Kind="download", Target="local")
        yield start(alloc, lambda who: who.has("alloc-port-forward", "alloc-node-exec"),
                    Kind="forward", Target="22", Trial=True)  # a trial connects to nothing
        yield start(alloc, lambda who: who.has("alloc-reverse-forward", "alloc-node-exec"),
                    Kind="listen", Ports=["0"])
        yield start(alloc, lambda who: may_exec(who) or who.has(LISTED, "alloc-node-exec"),
                    Cmd=["/bin/sh", "-c", "touch {trace}"], Split=True)
        yield Attempt("Exec.Action", alloc, lambda who: may_exec(who) and not self.is_old, sees,
                      {**job, "Action": MARK})

    def over_sessions(self):
        def sees(who):
            return who.has_any(*OVER_SESSIONS)

        session = self.new_session()
        yield Attempt("Session.List", session, sees)
        yield Attempt("Session.GetSession", session, sees, sees)
        yield Attempt("Session.Recording", session, lambda who: who.has("session-read"), sees)
        yield Attempt("Session.Transcript", session, lambda who: who.has("session-read"), sees)
        yield Attempt("Session.Search", session, lambda who: who.has("session-read"),
                      args={"Text": "cat"})
        yield Attempt("Session.Kill", self.new_session, lambda who: who.has("session-kill"), sees)
        for mode, may in (("watch", lambda who: who.has_any("session-watch", "session-join")),
                          ("write", lambda who: who.has("session-join", *EXEC)),
                          ("own", lambda who: False)):
            yield Attempt("Exec.Attach", session, may, sees, {"Mode": mode})

    def over_requests(self):
        def sees(who):
            return who.has_any("access-approve", "session-read") and not self.is_old

        request = self.new_request()
        yield Attempt("AccessRequest.List", request, sees)
        yield Attempt("AccessRequest.Get", request, sees, sees)
        for step in "Approve", "Deny", "Revoke":
            yield Attempt(f"AccessRequest.{step}", self.new_request,
                          lambda who: who.has(PERSON, "access-approve"), sees)
        yield Attempt("AccessRequest.Create", {"JobID": self.alloc["JobID"]},
                      lambda who: who.has(PERSON, "access-request"), lambda who: True,
                      {"Duration": "1h", "Reason": MARK})

    def fault_in(self, attempt, who, ask):
        """Makes the attempt through `ask`, and says what is wrong with the answer, if anything."""
        trace = self.traces / unique("trace")
        args = {"Namespace": MARK, **attempt.args}
        if "Cmd" in args:
            args["Cmd"] = [word.format(trace=trace) for word in args["Cmd"]]
        status, text = ask({**args, **attempt.names})
        ((key, name),) = attempt.names.items()
        if status == 200:
            self.allowed_traces.add(trace)
            attempt.renew()
        if not attempt.sees:
            is_right = (status, name in text) == (200, attempt.may(who))
        elif attempt.may(who):
            is_right = status == (501 if self.is_in_nomad and "User" in args else 200)
        elif attempt.sees(who):
            is_right = status == (404 if self.is_old and "Action" in args else 403)
        else:
            absent = absent_like(name)
            usual = ask({**args, key: absent})
            is_right = status in (403, 404) and usual == (status, text.replace(name, absent))
            text += f", and for an absent one {usual}"
        return not is_right and f"{attempt.args} at {key} by {who.name}: {status} {text[:400]}"

    def walk(self, table, callers, is_thorough):
        """Returns the faults in every attempt by every grantee. Unless it `is_thorough`, they take
        turns at the ways that `callers` have.
        """
        rows, faults = {row["method"]: row for row in table}, []
        for attempt in self.attempts:
            row = rows[attempt.method]
            ways = [(caller, way) for caller in callers for way in caller.ways(row)
                    if "{AllocID}" not in way or "AllocID" in attempt.names]
            for turn, who in enumerate(self.all):
                for caller, way in ways if is_thorough else [ways[turn % len(ways)]]:
                    if fault := self.fault_in(
                            attempt, who, lambda args: caller.ask(row, way, who.token, args)):
                        faults.append(f"{way} {fault}")
        # The last start shows that commands leave their traces.
        last = self.traces / "last"
        self.cluster.orch.output(*command(self.alloc, "touch", last, flags=["-namespace", MARK]))
        assert set(self.traces.iterdir()) - self.allowed_traces == {last}, "a refused command ran"
        return faults
