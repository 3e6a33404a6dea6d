// Moves the test file that imports this, before anything else, into a network namespace that has
// only loopback: the file runs again in there. Firefox has no switch that keeps it from the internet.
import { spawnSync } from "node:child_process";
import { networkInterfaces } from "node:os";

if (Object.values(networkInterfaces()).flat().some(({ internal }) => !internal)) {
  const rights = process.geteuid() === 0 ? [] : ["--map-current-user", "--keep-caps"];
  const script = 'ip link set lo up && exec setpriv --pdeathsig TERM --inh-caps=-all "$@"';
  const again = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  const { status, error } = spawnSync("unshare", ["--net", ...rights, "sh", "-c", script, "sh", ...again], {
    stdio: "inherit",
  });
  if (error) throw error;
  process.exit(status ?? 1);
}
