"""The Debian package in $ORCH_PACKAGE, unpacked in a temporary folder: `./dev test package`."""

import dataclasses
import gzip
import os
import platform
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, Cli, Cluster, OrchAgent, docker, wait_until
from harness.drivers import DockerDriver, HostView
from harness.execs import MIB, script
from harness.images import NO_TAR_IMAGE
from harness.nomad_front import NomadFront
from harness.programs import environment

MACHINES = "x86_64", "aarch64"


def output(*argv, **options):
    """The stdout of a run that must succeed without a warning."""
    result = subprocess.run(argv, capture_output=True, text=True, env=environment(), **options)
    assert (result.returncode, result.stderr) == (0, ""), result
    return result.stdout


@pytest.fixture(scope="module")
def package():
    return Path(os.environ["ORCH_PACKAGE"])


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    output("dpkg-deb", "--raw-extract", package, root)
    return root


@pytest.fixture
def program(root):
    return root / "usr/bin/orch"


@pytest.fixture
def installed_agent(program):
    """A `kind` for Cluster."""
    return type("InstalledAgent", (OrchAgent,), {"program": staticmethod(lambda: program)})


def test_the_control_file_names_what_the_program_needs(package, root, program):
    fields = dict(re.findall(r"(?m)^(\S+): (.*)", (root / "DEBIAN/control").read_text()))
    version = Cli(program).json("version", "-json")["Version"]
    assert fields["Version"] == version
    assert package.name == f"orch_{version}_{fields['Architecture']}.deb"
    depends = {each.split()[0] for each in fields["Depends"].split(", ")}
    assert {"libc6", "libuv1", "libssl3"} <= depends
    linked = re.findall(r"Shared library: \[(.*)\]", output("readelf", "-d", program))
    named = re.findall(rb"(lib\w+)\.so\.(\d+)(?=\0)", program.read_bytes())
    loaded = {(name + number).decode() for name, number in named
              if f"{name.decode()}.so.{number.decode()}" not in linked}
    assert loaded and loaded <= {each.replace("-", "") for each in depends}  # as in libssh-4
    assert {"runc", "catatonit", "busybox-static"} <= set(fields["Recommends"].split(", "))


def test_the_sample_settings_run_a_job_and_a_command_in_it(root, program, installed_agent):
    assert (root / "DEBIAN/conffiles").read_text() == "/etc/orch.d/orch.hcl\n"
    with Cluster(kind=installed_agent) as cluster:
        agent = cluster.add_agent("installed")
        agent.settings = [(root / "etc/orch.d/orch.hcl").read_text(), f"""
            data_dir = "{agent.data_dir}"
            ports {{ http = {agent.http.number}, rpc = {agent.rpc.number} }}
            plugin "raw_exec" {{ config {{ enabled = true }} }}
        """]
        cluster.start_server(agent)
        assert f"http={agent.http.address} rpc={agent.rpc.address}" in agent.log()
        assert agent.api.request("GET", "/v1/jobs").status == 403
        orch = Cli(program, agent.api)
        orch = orch.with_token(orch.json("acl", "bootstrap", "-json")["SecretID"])
        wait_until(lambda: "ready" in orch.output("node", "status"), "the node")

        orch.output("job", "run", "usr/share/doc/orch/examples/job.nomad.hcl", cwd=root)
        result = orch.run("alloc", "exec", "-job", "clock", "sh", "-c", "cat; exit 7", input="hi")
        assert (result.returncode, result.stdout) == (7, "hi")
        for page in "/ui/", "/ui/main.js":
            reply = agent.api.request("GET", page)
            assert reply.status == 200 and reply.body


@pytest.mark.parametrize("machine", MACHINES)
def test_the_program_has_a_small_static_shim_for_each_processor(program, machine):
    shim = ROOT / "build/release/shim" / machine
    assert shim.read_bytes() in program.read_bytes()
    assert shim.stat().st_size < 1.5 * MIB
    assert not re.search("INTERP|NEEDED", output("readelf", "--program-headers", "-d", shim))


@pytest.mark.full
@pytest.mark.skipif(not docker.is_available(), reason="needs root and Docker")
def test_a_session_runs_in_the_other_processors_shim(installed_agent, tmp_path):
    """The task's `uname` names that processor, and its `head`, which stores the upload, puts a
    script in its place that calls qemu. So nothing has to be registered with the kernel.
    """
    other, = set(MACHINES) - {platform.machine()}
    driver = DockerDriver(image=dataclasses.replace(
        NO_TAR_IMAGE, programs=(*NO_TAR_IMAGE.programs, ("qemu", f"qemu-{other}"))))
    stand_ins = {"uname": f"echo {other}", "head": """
        busybox head "$@" >/tmp/shim && chmod +x /tmp/shim
        echo '#!/bin/sh'; echo 'exec qemu /tmp/shim "$@"'"""}
    data = os.urandom(MIB)
    (tmp_path / "sent").write_bytes(data)
    with NomadFront(drivers=[driver]) as front, \
            front.new_front(kind=installed_agent, link='shim = "required"') as gateway:
        for name, text in stand_ins.items():
            path = HostView(front.alloc).path(f"/bin/{name}")
            path.unlink()
            path.write_text(f"#!/bin/sh\n{text}\n")
            path.chmod(0o755)
        result = gateway.orch.run(*script(front.alloc, "cat; exit 7"), input=data, text=False)
        assert (result.returncode, result.stderr, result.stdout == data) == (7, b"", True)
        with gateway.orch.terminal(*script(front.alloc, "busybox stty size; exec cat"),
                                   size=(37, 113)) as terminal:
            terminal.expect("37 113")
            terminal.type("\x03")
            assert terminal.wait() == 128 + signal.SIGINT
        remote = f"{front.alloc['ID']}:/tmp/copy"
        gateway.orch.output("alloc", "cp", tmp_path / "sent", remote)
        gateway.orch.output("alloc", "cp", remote, tmp_path / "back")
        assert (tmp_path / "back").read_bytes() == data


def test_the_program_is_hardened(program):
    elf = output("readelf", "--wide", "--program-headers", "--dynamic", "--dyn-syms", program)
    assert re.search(r"FLAGS_1.* NOW PIE", elf)
    assert "GNU_RELRO" in elf
    assert re.search(r"GNU_STACK.* RW ", elf)
    assert "__stack_chk_fail" in elf and "__snprintf_chk" in elf
    assert not re.search("RPATH|RUNPATH|TEXTREL", elf)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 code")
def test_the_code_marks_branch_targets_and_probes_the_stack(program):
    """The ELF notes cannot tell: Debian 12's start files have none, so the linker drops them."""
    code = output("objdump", "--disassemble", "--no-show-raw-insn", program)
    assert code.count("endbr64") > 1000
    assert re.search(r"sub +\$0x1000,%rsp\n.*orq +\$0x0,\(%rsp\)", code)


def test_no_file_tells_where_it_was_built(root):
    registry = subprocess.check_output(["npm", "config", "get", "registry"], text=True)
    traces = [f"{ROOT}/", f"{Path.home()}/.", registry.split("/")[2]]
    for path in filter(Path.is_file, root.rglob("*")):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert [trace for trace in traces if trace.encode() in content] == [], path


@pytest.mark.parametrize("name, lines", [
    ("orch.service", {"KillMode=process", "Delegate=yes",
                      "ExecStart=/usr/bin/orch agent -config /etc/orch.d"}),
    ("orch-tasks.service", {"KillMode=process", "Delegate=yes", "Restart=always"}),
    ("orch-gateway.service", {"User=orch", "CapabilityBoundingSet=",
                              "ExecStart=/usr/bin/orch agent -config /etc/orch/gateway.hcl"})])
def test_systemd_accepts_the_unit_and_nothing_enables_it(root, program, tmp_path, name, lines):
    unit = (root / "usr/lib/systemd/system" / name).read_text()
    assert lines <= set(unit.splitlines())
    (tmp_path / name).write_text(unit.replace("/usr/bin/orch", str(program)))
    assert output("systemd-analyze", "verify", "--man=no", "--recursive-errors=no",
                  tmp_path / name) == ""
    assert not list(root.rglob("*.wants"))
    assert not re.search(r"(?m)^[^#]* (enable|start|restart) ",
                         (root / "DEBIAN/postinst").read_text())


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_installing_makes_the_gateways_user(root, tmp_path):
    shutil.copytree(root / "usr/lib/sysusers.d", tmp_path / "usr/lib/sysusers.d")
    (tmp_path / "etc").mkdir()
    subprocess.run([root / "DEBIAN/postinst", "configure"], check=True,
                   env=environment({"DPKG_ROOT": str(tmp_path)}))
    assert re.match(r"orch:x:[1-9].*nologin", (tmp_path / "etc/passwd").read_text())


def read_man_page(root, page):
    return output("man", "--warnings", "--no-hyphenation", "--no-justification", "--local-file",
                  root / "usr/share/man" / page)


def test_the_man_page_has_every_command_and_flag(root, program):
    sections = read_man_page(root, "man1/orch.1.gz").split("\n   orch ")
    orch = Cli(program)
    commands = re.findall(r"(?m)^  ([a-z-]+(?: [a-z-]+)*)", orch.output("-h"))
    assert len(sections) == len(commands) + 1
    for command, section in zip(commands, sections[1:]):
        assert section.startswith(command)
        for offer in orch.output("complete", *command.split(), "-").splitlines():
            assert re.search(rf"(?m)^ +{offer.split()[0]}\s", section + sections[-1]), offer


def test_the_man_page_of_settings_has_the_manuals_tables(root):
    page = " ".join(read_man_page(root, "man5/orch.hcl.5.gz").split())
    assert "region Also part of the names in certificates. Flag: -region. Default: global." in page
    manual = (root / "usr/share/doc/orch/docs/configuration.md").read_text()
    assert [name for name in re.findall(r"(?m)^\| `(.*?)`", manual) if name not in page] == []


def test_the_shells_find_their_completions(root):
    assert (root / "usr/share/bash-completion/completions/orch").is_file()
    assert (root / "usr/share/zsh/vendor-completions/_orch").read_text().startswith("#compdef orch")
    assert (root / "usr/share/fish/vendor_completions.d/orch.fish").exists()
