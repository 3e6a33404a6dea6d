"""Job files, read by orch's CLI and by Nomad's."""

import json

import pytest

from harness import ROOT, job, task, unique
from harness.drivers import RAW_EXEC

EVERYTHING = r'''
variable "count" {
  type    = number
  default = 0
}
variable "words" {
  type    = list(string)
  default = ["a", "b"]
}
variable "escaped" {
  default = "$${NOMAD_DC}"
}
locals {
  owner = "team-${var.count}"
}

job "NAME" {
  type        = "batch"
  priority    = 70
  datacenters = var.words
  meta = { owner = local.owner, "x.y" = true }

  group "g" {
    scaling {
      min = var.count
      max = 1
    }
    constraint { distinct_hosts = true }
    constraint {
      attribute = "${attr.kernel.version}"
      version   = ">= 3"
    }
    network {
      port "any" {}
      port "fixed" { static = 8080 }
    }
    service {
      name = "web"
      port = "any"
      check {
        type = "http"
        header { Accept = ["text/plain"] }
      }
    }
    service {
      name = "other"
      port = 8081
    }
    restart {
      attempts = 1
      mode     = "delay"
    }
    task "t" {
      driver       = "raw_exec" // a comment
      kill_signal  = "SIGINT"
      kill_timeout = "1m30s"
      restart { delay = "1s" }
      resources {
        cpu = 020
        network {
          port "own" {}
        }
      }
      service { port = "own" }
      template {
        data        = file("c.txt")
        destination = "local/c"
      }
      logs { max_files = 2 }
      env {
        NUMBER  = 1.5
        ESCAPES = "\t\"\\\u00e9 $${var.count} %%{x} $$ ${NOMAD_DC} ${attr.kernel.name}"
        DEFAULT = var.escaped
        BARE    = node.unique.name
        WORD    = NOMAD_DC
        INDEX   = var.words[0]
        FILE    = file("${var.words[0]}.txt")
        PART    = "<${file("c.txt")}>"
      }
      config {
        command = "sh"
        args = ["-c", <<-EOF
          if true; then

            echo "$${HOME:-none}" \n ${local.owner}
          fi
        EOF
        ]
      }
    }
  }
}
'''


def job_file(tmp_path, task="", group=""):
    """Returns its path and the job's ID. With a count of 0, nothing runs."""
    name = unique("job")
    path = tmp_path / "job.hcl"
    path.write_text(f'''job "{name}" {{
      group "g" {{
        count = 0
        {group}
        task "t" {{
          driver = "raw_exec"
          config {{ command = "true" }}
          {task}
        }}
      }}
    }}\n''')
    return path, name


def test_orch_and_nomad_read_a_file_as_the_same_job(cluster, nomad, tmp_path):
    name = unique("job")
    path = tmp_path / "job.hcl"
    path.write_text(EVERYTHING.replace("NAME", name))
    (directory := tmp_path / "elsewhere").mkdir()
    (directory / "c.txt").write_bytes(b"${var.count} %{\r\n")
    arguments = ["job", "run", "-detach", "-var", 'words=["c"]', path]
    cluster.nomad.output(*arguments, cwd=directory)
    from_nomad = cluster.api.get(f"/v1/job/{name}")
    cluster.orch.output(*arguments, cwd=directory)
    from_orch = cluster.api.get(f"/v1/job/{name}")
    assert from_orch["TaskGroups"] == from_nomad["TaskGroups"]
    assert (from_orch["Version"], from_orch["Datacenters"]) == (0, ["c"])
    assert from_orch["TaskGroups"][0]["Count"] == 0


FOR_NOMAD = """
job "NAME" {
  datacenters = ["nowhere"]
  KIND
  group "g" {
    scaling {
      min     = 0
      max     = 3
      enabled = false
      policy { cooldown = "1m" }
    }
    network {
      port "any" { to = 80 }
      port "fixed" { static = 8080 }
    }
    task "first" {
      driver = "raw_exec"
      config { command = "true" }
      lifecycle {
        hook    = "prestart"
        sidecar = true
      }
    }
    task "t" {
      driver = "raw_exec"
      config { command = "true" }
      resources {
        network {
          port "own" { static = 8081 }
        }
      }
      artifact {
        source = "git::http://127.0.0.1:1/x"
        options { ref = "main" }
        headers { Accept = "text/plain" }
      }
      template {
        data        = "{{ key \\"k\\" }}"
        destination = "local/c"
        change_mode = "script"
        change_script {
          command       = "true"
          timeout       = "7s"
          fail_on_error = true
        }
      }
    }
  }
}
"""


@pytest.mark.in_nomad(RAW_EXEC)
@pytest.mark.parametrize("kind", [
    'update {\nmax_parallel = 2\ncanary = 1\nauto_promote = true\nstagger = "9s"\n}',
    'type = "batch"\nperiodic {\ncrons = ["0 0 1 1 *"]\nprohibit_overlap = true\n}',
], ids=["update", "periodic"])
def test_nomad_gets_the_same_job_from_both_clis(cluster, tmp_path, kind):
    name, path = unique("job"), tmp_path / "job.hcl"
    path.write_text(FOR_NOMAD.replace("NAME", name).replace("KIND", kind))
    stored = []
    for cli in cluster.nomad, cluster.orch:
        cli.output("job", "run", "-detach", path)
        spec = cluster.api.get(f"/v1/job/{name}")
        cluster.admin_api.delete(f"/v1/job/{name}", purge="true")
        for assigned in "ID", "CreateIndex", "ModifyIndex":
            del spec["TaskGroups"][0]["Scaling"][assigned]
        stored.append([spec[key] for key in ("TaskGroups", "Update", "Periodic")])
    assert stored[0] == stored[1]


def test_flags_overrule_variable_files_and_those_the_environment(cluster, cli, tmp_path):
    uses = "".join(f"{v} = var.{v}\n" for v in "abcde")
    path, name = job_file(tmp_path, task="env {\n%s}" % uses)
    with path.open("a") as file:
        file.write("variables {\n%s}\n" % "".join(f'{v} = "default"\n' for v in "abcde"))
    (tmp_path / "1.hcl").write_text('c = "$${first}"\nd = "first"\ne = "first"\n')
    (tmp_path / "2.json").write_text('{"d": "${second}", "e": 2}')
    cli.output("job", "run", "-detach", "-var", "e=flag", "-var-file", "1.hcl", "-var-file=2.json",
               path, cwd=tmp_path, env={f"NOMAD_VAR_{v}": "environment" for v in "bcdez"})
    stored, = cluster.api.get(f"/v1/job/{name}")["TaskGroups"][0]["Tasks"]
    assert stored["Env"] == {
        "a": "default", "b": "environment", "c": "${first}", "d": "${second}", "e": "flag"}


@pytest.mark.parametrize("content, cause", [
    (None, "No such file"), (b"\xff", "not UTF-8"), (b"a\0", "not UTF-8"),
    (b"x" * (2 ** 20 + 1), "1048576"),
], ids=["missing", "binary", "nul", "large"])
def test_file_that_cannot_be_text_is_refused_with_the_cause(cluster, tmp_path, content, cause):
    path, _ = job_file(tmp_path, task='env { A = file("~/data") }')
    if content:
        (tmp_path / "data").write_bytes(content)
    result = cluster.orch.run("job", "run", path, env={"HOME": str(tmp_path)})
    assert result.returncode == 1
    assert f"{path}:8:17: file()" in result.stderr and cause in result.stderr


def test_tasks_get_their_own_ports_and_each_others(cluster):
    own = {"Networks": [{"DynamicPorts": [{"Label": "http"}]}]}
    env = {"SEEN": "${NOMAD_PORT_http} ${NOMAD_ADDR_b_http} ${attr.unique.network.ip-address}"}
    alloc = cluster.run_job(job(*(task(name, Resources=own, Env=env) for name in "ab")))
    a, b = (cluster.orch.output("alloc", "exec", "-task", name, alloc["ID"], "printenv", "SEEN")
            .split() for name in "ab")
    assert a[0].isdigit() and a[0] != b[0]
    assert a[1:] == [f"127.0.0.1:{b[0]}", "127.0.0.1"]


def test_example_job_runs_with_its_variable_and_references(new_cluster):
    cluster = new_cluster().start()
    cluster.orch.output("job", "run", "-var", "greeting=hi", ROOT / "examples/job.nomad.hcl")
    script = "until [ -s local/times ]; do sleep 0.01; done; cat local/times"
    output = cluster.orch.output("alloc", "exec", "-job", "clock", "sh", "-c", script)
    assert output.startswith("hi from node1 at ")


def test_file_saved_on_windows_is_the_same_job(cluster, tmp_path):
    path, name = job_file(tmp_path, task="env {\nA = <<EOF\none\ntwo\nEOF\n}")
    text = path.read_bytes().replace(b"\n", b"\r\n").replace(b"  ", b"\t")
    path.write_bytes(b"\xef\xbb\xbf" + text)
    cluster.orch.output("job", "run", "-detach", path)
    stored, = cluster.api.get(f"/v1/job/{name}")["TaskGroups"][0]["Tasks"]
    assert stored["Env"] == {"A": "one\ntwo\n"}


@pytest.mark.parametrize("wrap", [lambda spec: spec, lambda spec: {"Job": spec}])
def test_json_job_runs_with_or_without_its_wrapper(cluster, wrap):
    spec = job(Datacenters=["nowhere"])
    cluster.orch.output("job", "run", "-detach", "-", input=json.dumps(wrap(spec)))
    assert cluster.api.get(f"/v1/job/{spec['ID']}")["Datacenters"] == ["nowhere"]
    cluster.stop_job(spec)


def test_refusal_lists_all_that_is_unsupported(cluster, cli, tmp_path):
    path, name = job_file(tmp_path, group='network { mode = "bridge" }', task="""
        vault { policies = ["p"] }
        leader = true
        artifact { source = "git::http://127.0.0.1:1/x" }""")
    result = cli.run("job", "run", "-detach", path)
    assert result.returncode == 1
    said = " ".join(result.stderr.split())
    assert all(f'"{word}" is not supported' in said for word in ("vault", "leader", "bridge"))
    assert "artifact" in said
    assert cluster.api.request("GET", f"/v1/job/{name}").status == 404


def test_other_block_gives_one_warning_and_the_job_is_stored(cluster, cli, tmp_path):
    path, name = job_file(tmp_path, group="ephemeral_disk { size = 200 }")
    result = cli.run("job", "run", "-detach", path)
    assert result.returncode == 0
    assert (result.stdout + result.stderr).count("is ignored") == 1
    assert '"ephemeral_disk" is ignored' in result.stdout + result.stderr
    assert cluster.api.get(f"/v1/job/{name}")["ID"] == name


def test_mistake_is_reported_with_file_line_and_column(cluster, tmp_path):
    path, _ = job_file(tmp_path, task='usr = "nobody"')
    result = cluster.orch.run("job", "run", path)
    assert result.returncode == 1
    assert f'{path}:8:11: "usr" does not belong in a task block; did you mean "user"?' in (
        result.stderr)
