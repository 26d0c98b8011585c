// Runs tests on Debian's kernels, which are older than most developers' and have VLAN filtering, ipvlan, IPVS and SCTP.
// npm run test:vm -- [--guest 6.1|5.10|arm64] [test file…]
import { existsSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { CHECKOUT } from "./lib/paths.ts";
import { crossCompile } from "./release/binaries.ts";
import { ensureTools } from "./tools/index.ts";
import { shellQuote } from "./tools/launcher.ts";
import { runInGuest } from "./vm/guest.ts";
import { GUESTS } from "./vm/guests.ts";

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

/** The other guests run one short file, unless they are given more. */
const SHORT_FILE = "test/vm/both-programs.test.ts";

/** The tests only look whether IPVS and SCTP are there, and in a user namespace iptables-legacy cannot load its modules. */
const MODULES = ["ip_vs", "sctp", "br_netfilter", "ip_tables", "ip6_tables"];

const { values, positionals } = parseArgs({
  options: { guest: { type: "string", default: "6.1" } },
  allowPositionals: true,
});
const name = (Object.keys(GUESTS) as (keyof typeof GUESTS)[]).find((known) => known === values.guest);
if (name === undefined) throw new Error(`the guests are ${Object.keys(GUESTS).join(", ")}`);
const guest = GUESTS[name];

const files = positionals.length > 0 ? positionals : name === "6.1" ? DEFAULT_FILES : [SHORT_FILE];
// vitest is content if any one of its filters matches.
const missing = files.find((file) => !existsSync(join(CHECKOUT, file)));
if (missing !== undefined) throw new Error(`${missing} does not exist`);

ensureTools(`vm-${name}`);
if (name === "arm64") await crossCompile();

const settings = Object.entries(process.env)
  .filter(([variable]) => variable.startsWith("FLANNELETTE_"))
  .map((entry) => entry.join("="));
const command = [
  ["env", "FLANNELETTE_NO_SKIPS=1", "NO_COLOR=1", "CI=1", ...settings],
  [guest.node, "node_modules/vitest/vitest.mjs", "run", "--reporter=verbose", "--configLoader=native"],
  // Emulation on a busy machine is a hundred times slower, and the timeout only has to end a test that hangs.
  ["--testTimeout=1200000", "--project=release", "--project=system", ...files],
].flat();

// The touch copies the binaries into the guest's memory. Otherwise a rebuild during the run would pull their pages away.
process.exit(
  runInGuest(
    guest,
    `export PATH=/usr/sbin:/usr/bin:/sbin:/bin
    uname -srv
    /.boot/modprobe -a ${MODULES.join(" ")}
    cd ${shellQuote(CHECKOUT)} && touch -c dist/flannel dist/flanneld && ${command.map(shellQuote).join(" ")}`,
  ),
);
