"""Job files, read by orch's CLI and by Nomad's."""

import json

import pytest

from harness import ROOT, job, unique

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
    count = var.count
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
    restart {
      attempts = 1
      mode     = "delay"
    }
    task "t" {
      driver       = "raw_exec" // a comment
      kill_signal  = "SIGINT"
      kill_timeout = "1m30s"
      restart { delay = "1s" }
      resources { cpu = 20 }
      logs { max_files = 2 }
      env {
        NUMBER  = 1.5
        ESCAPES = "\t\"\\\u00e9 $${var.count} %%{x} $$ ${NOMAD_DC} ${attr.kernel.name}"
        DEFAULT = var.escaped
        BARE    = node.unique.name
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
    arguments = ["job", "run", "-detach", "-var", 'words=["c"]', path]
    cluster.nomad.output(*arguments)
    from_nomad = cluster.api.get(f"/v1/job/{name}")
    cluster.orch.output(*arguments)
    from_orch = cluster.api.get(f"/v1/job/{name}")
    assert from_orch["TaskGroups"] == from_nomad["TaskGroups"]
    assert (from_orch["Version"], from_orch["Datacenters"]) == (0, ["c"])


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
    task, = cluster.api.get(f"/v1/job/{name}")["TaskGroups"][0]["Tasks"]
    assert task["Env"] == {"A": "one\ntwo\n"}


@pytest.mark.parametrize("wrap", [lambda spec: spec, lambda spec: {"Job": spec}])
def test_json_job_runs_with_or_without_its_wrapper(cluster, wrap):
    spec = job(Datacenters=["nowhere"])
    cluster.orch.output("job", "run", "-detach", "-", input=json.dumps(wrap(spec)))
    assert cluster.api.get(f"/v1/job/{spec['ID']}")["Datacenters"] == ["nowhere"]
    cluster.stop_job(spec)


@pytest.mark.parametrize("block", [
    'template {\ndata = "x"\ndestination = "local/x"\n}',
    'artifact { source = "http://127.0.0.1:1/x" }',
    'vault { policies = ["p"] }',
    'lifecycle { hook = "prestart" }',
], ids=lambda block: block.split()[0])
def test_block_that_would_change_what_runs_is_refused_by_name(cluster, cli, tmp_path, block):
    path, name = job_file(tmp_path, task=block)
    result = cli.run("job", "run", "-detach", path)
    assert result.returncode == 1
    assert f'"{block.split()[0]}" is not supported' in " ".join(result.stderr.split())
    assert cluster.api.request("GET", f"/v1/job/{name}").status == 404


def test_other_block_gives_one_warning_and_the_job_is_stored(cluster, cli, tmp_path):
    path, name = job_file(tmp_path, group="update { max_parallel = 2 }")
    result = cli.run("job", "run", "-detach", path)
    assert result.returncode == 0
    assert (result.stdout + result.stderr).count("is ignored") == 1
    assert '"update" is ignored' in result.stdout + result.stderr
    assert cluster.api.get(f"/v1/job/{name}")["ID"] == name


def test_mistake_is_reported_with_file_line_and_column(cluster, tmp_path):
    path, _ = job_file(tmp_path, task='usr = "nobody"')
    result = cluster.orch.run("job", "run", path)
    assert result.returncode == 1
    assert f'{path}:8:11: "usr" does not belong in a task block; did you mean "user"?' in (
        result.stderr)
