// Downloads that take long.
import { test } from "node:test";

import { askFor, tells } from "./copier.mjs";
import { job, startCluster } from "./harness.mjs";
import { openTerminalPage } from "./terminal-page.mjs";

const cluster = await startCluster();
const alloc = await cluster.runJob(await job({ name: "web" }));

test("a file that is rewritten during its download is not saved", async (t) => {
  const rewrite = "while :; do echo $((i += 1)) 1<>data; sleep 0.01; done";
  const setup = `mkdir busy; cd busy; truncate -s 20M data; (timeout 60 sh -c '${rewrite}' &)`;
  const terminal = await openTerminalPage(t, cluster.ui, "");
  await terminal.open(alloc, ["sh", "-c", `cd "$NOMAD_TASK_DIR"; ${setup}; echo ready; exec sh`]);
  await terminal.shows("ready");
  for (const path of ["local/busy/data", "local/busy"]) {
    await askFor(terminal, path);
    await tells(terminal, RegExp(`Nothing was saved of “${path}”.*data: it changed while it was read`));
  }
});
