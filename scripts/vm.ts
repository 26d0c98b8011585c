// Runs tests on Debian's own kernel, which is older than most developers' and has VLAN filtering, ipvlan, IPVS and SCTP.
// Arguments name other test files to run there: npm run test:vm -- test/conformance/bridge/masquerade.test.ts
import { existsSync } from "node:fs";
import { join } from "node:path";
import { CHECKOUT } from "./lib/paths.ts";
import { shellQuote } from "./tools/launcher.ts";
import { runInGuest } from "./vm/guest.ts";

const DEFAULT_FILES = [
  "test/conformance/bandwidth/bandwidth.test.ts",
  "test/conformance/loopback/loopback.test.ts",
  "test/conformance/bridge/vlan.test.ts",
  "test/conformance/flannel/ipvlan.test.ts",
  "test/conformance/portmap",
  "test/differential/vlan-options.test.ts",
  "test/firewall/localhost.test.ts",
  "test/vm",
];

/** The tests only look whether IPVS and SCTP are there, and in a user namespace iptables-legacy cannot load its modules. */
const MODULES = ["ip_vs", "sctp", "br_netfilter", "ip_tables", "ip6_tables"];

const files = process.argv.length > 2 ? process.argv.slice(2) : DEFAULT_FILES;
// vitest is content if any one of its filters matches.
const missing = files.find((file) => !existsSync(join(CHECKOUT, file)));
if (missing !== undefined) throw new Error(`${missing} does not exist`);

const settings = Object.entries(process.env)
  .filter(([name]) => name.startsWith("FLANNELETTE_"))
  .map(([name, value]) => `${name}=${value}`);
const command = [
  ["env", "FLANNELETTE_NO_SKIPS=1", "NO_COLOR=1", "CI=1", ...settings],
  [process.execPath, "node_modules/vitest/vitest.mjs", "run", "--reporter=verbose", "--configLoader=native"],
  // Emulation on a busy machine is a hundred times slower, and the timeout only has to end a test that hangs.
  ["--testTimeout=1200000", "--project=release", "--project=system", ...files],
].flat();

// The touch copies the binaries into the guest's memory. Otherwise a rebuild during the run would pull their pages away.
process.exit(
  runInGuest(`export PATH=/usr/sbin:/usr/bin:/sbin:/bin
    uname -srv
    /.boot/modprobe -a ${MODULES.join(" ")}
    cd ${shellQuote(CHECKOUT)} && touch -c dist/flannel dist/flanneld && ${command.map(shellQuote).join(" ")}`),
);
