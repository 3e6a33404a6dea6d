"""What the agents hold when no work is going on, before and after the load."""

import collections
import contextlib
import os
import re
import time
from pathlib import Path

import psutil

from harness import TIMEOUT, processes
from harness.drivers import HostView, parse_status

# Most of this is ASan's: its quarantine, its stack traces, and pages that it does not give back.
MAX_GROWTH_MIB = 64
INSTANCE = re.compile(r":\[\d+\]|(?<=/homes/).+")  # what tells two descriptors of a kind apart


def _eventually(check):
    """Repeats a check until it passes, since the last of the work takes a moment to end."""
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        with contextlib.suppress(AssertionError, psutil.NoSuchProcess, FileNotFoundError):
            return check()
        time.sleep(0.3)
    return check()


def _heap_mib(agent):
    return int(parse_status(Path(f"/proc/{agent.pid}/status").read_text())["RssAnon"][0]) // 1024


class Leftovers:
    def __init__(self, world, report):
        self._world, self._report = world, report
        self._wait_for_sessions()
        self._pids = {agent: agent.pid for agent in world.agents}
        self._descriptors = {agent: _eventually(lambda: self._sort_descriptors(agent))
                             for agent in world.agents}
        self._heaps = {agent: _heap_mib(agent) for agent in world.agents}

    def _wait_for_sessions(self):
        """One whose caller gave up, or whose last acknowledgement was lost, may wait out its
        grace. It is killed instead. Returns how many were."""
        def check():
            for region in self._world.clusters:
                live = region.api.get("/v1/sessions", state="live")
                for each in live:
                    if each["State"] == "reconnecting":
                        region.api.request("DELETE", f"/v1/session/{each['ID']}")
                        killed.add(each["ID"])
                assert not live, f"sessions are left: {live}"

        killed = set()
        _eventually(check)
        return len(killed)

    def _sort_descriptors(self, agent):
        """Counts them by kind. A link is a connection to an agent's RPC port or to etcd."""
        ports = {relay.port for name, relay in self._world.relays.items() if "http" not in name}
        links = {each.fd for each in psutil.Process(agent.pid).connections()
                 if each.status == psutil.CONN_ESTABLISHED
                 and (each.raddr.port in ports or each.laddr.port == agent.rpc.number)}
        return collections.Counter(
            "link" if int(path.name) in links else INSTANCE.sub("", os.readlink(path))
            for path in Path(f"/proc/{agent.pid}/fd").iterdir())

    def _most_links(self, agent):
        """Links move about, so their number is bounded and not fixed."""
        region = next(each for each in self._world.clusters if agent in each.agents)
        if agent in region.nodes:
            return 1
        if region is self._world.north:  # to and from the other gateway, to Nomad and to etcd
            return 4
        other_servers = sum(len(each.servers) for each in self._world.regions) - 1
        return 2 * other_servers + len(region.nodes) + 1

    def check_sessions(self):
        killed = self._wait_for_sessions()
        self._report.findings.append(f"sessions: none left; {killed} were still in their grace")

    def check_descriptors(self):
        def check(agent):
            before, now = self._descriptors[agent].copy(), self._sort_descriptors(agent)
            counts = f"{before.total() - before['link']}>{now.total() - now['link']}"
            before["link"] = self._most_links(agent)
            assert not now - before, f"{agent.name} has gained {dict(now - before)}"
            return f"{agent.name} {counts}"

        counts = [_eventually(lambda: check(agent)) for agent in self._world.agents]
        self._report.findings.append(f"descriptors, links aside: {', '.join(counts)}")

    def check_memory(self):
        heaps = {agent.name: (self._heaps[agent], _heap_mib(agent))
                 for agent, pid in self._pids.items() if agent.pid == pid}
        sizes = ", ".join(f"{name} {before}>{now}" for name, (before, now) in heaps.items())
        self._report.findings.append(f"MiB of heap, where the process is the same: {sizes}")
        assert all(now - before <= MAX_GROWTH_MIB for before, now in heaps.values()), (
            f"a heap has grown by more than {MAX_GROWTH_MIB} MiB: {sizes}")

    def _processes(self):
        """With descendants, since a zombie has no directory. Each node may keep one home."""
        found = {process for region in self._world.regions
                 for process in processes.working_in(region.directory)}
        found.update(*[process.children(recursive=True) for process in found])
        agents = {agent.pid for agent in self._world.agents}
        names = collections.Counter(" ".join(each.cmdline()).strip() or f"zombie {each.name()}"
                                    for each in found if each.pid not in agents)
        return names - collections.Counter(
            "orch home" for region in self._world.regions for _ in region.nodes)

    def check_processes(self):
        """Before the lasting tasks stop, which would take what their execs have left with them."""
        def check():
            found = self._processes()
            assert found == expected, f"extra: {found - expected}, missing: {expected - found}"

        tasks = [task for task in self._world.tasks if task.region in self._world.regions]
        expected = collections.Counter({
            "orch supervise": len(tasks), "sleep infinity": len(tasks),
            "orch guard": sum(not task.driver.needs_root for task in tasks),
            "/dev/init -P": sum(task.driver.needs_root for task in tasks)})
        _eventually(check)

    def check_containers(self):
        """No shim stays without a session, and none leaves a child or a zombie to a PID 1."""
        def check(view):
            others = set(view.all_pids().values()) - {view.task_pid}
            left = {*map(psutil.Process, others), *psutil.Process(view.task_pid).children()}
            assert not left, f"a container holds {left}"

        for task in self._world.tasks:
            if task.region is self._world.north:
                _eventually(lambda: check(HostView(task.alloc)))

    def check_after_last_task(self):
        def check():
            assert not (left := self._processes()), f"processes are left: {left}"
            for region in self._world.regions:
                mounts = [each.mountpoint for each in psutil.disk_partitions(all=True)
                          if Path(each.mountpoint).is_relative_to(region.directory)]
                assert not mounts, f"mounts are left: {mounts}"
                containers = list(region.directory.glob("*/data/client/**/runc/task"))
                assert not containers, f"containers are left: {containers}"

        for region in self._world.regions:
            for job in region.jobs:
                region.stop_job(job)
        _eventually(check)
        self._report.findings.append("processes, mounts and containers: none left")
