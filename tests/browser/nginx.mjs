// nginx with the configuration of docs/browser.md.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";

import { reservePort, until } from "./harness.mjs";

const manual = readFileSync(new URL("../../docs/browser.md", import.meta.url), "utf8");

/** The manual's first example in that language. */
export function example(language) {
  return manual.split(`\`\`\`${language}\n`)[1].split("```")[0];
}

function replaceEach(text, replacements) {
  for (const [from, to] of Object.entries(replacements)) {
    assert(text.includes(from), `the manual no longer has ${from}`);
    text = text.replaceAll(from, to);
  }
  return text;
}

function makeCertificate(directory) {
  const command = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost
    -out ops.pem -keyout ops-key.pem`;
  execFileSync("openssl", command.split(/\s+/), { cwd: directory, stdio: "pipe" });
}

/** Runs for as long as test `t`. Only ports, the certificate's folder and the idle timeout differ
 * from the manual. Returns its port. */
export async function startNginx(t, cluster, idleSeconds) {
  const directory = mkdtempSync(path.join(tmpdir(), "orch-nginx-"));
  const file = (name) => path.join(directory, name);
  const port = await reservePort();
  const site = replaceEach(example("nginx"), {
    "listen 443": `listen 127.0.0.1:${port}`,
    ":4646": `:${cluster.port}`,
    "/etc/nginx": directory,
    "proxy_read_timeout 60s": `proxy_read_timeout ${idleSeconds}s`,
  });
  const scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (name) => `${name}_temp_path ${file(name)};`,
  );
  makeCertificate(directory);
  writeFileSync(
    file("nginx.conf"),
    `daemon off; master_process off; pid ${file("pid")}; events {}
     http { access_log off; ${scratch.join(" ")}\n${site}}`,
  );
  const nginx = spawn("/usr/sbin/nginx", ["-e", file("log"), "-c", file("nginx.conf")], {
    stdio: ["ignore", "ignore", "inherit"],
  });
  const exit = once(nginx, "exit");
  t.after(async () => {
    nginx.kill();
    await exit;
    rmSync(directory, { recursive: true });
  });
  await until(() => {
    assert.equal(nginx.exitCode, null, "nginx has ended");
    return existsSync(file("pid"));
  }, "nginx to listen");
  return port;
}
