import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { CHECKOUT, STOCK_CONFIG } from "../support/index.ts";
import { addPods, bareNode, CONF_DIR, everything, stockNode, TOOL, tool, toolJson } from "./support.ts";

const COMMANDS = ["install", "uninstall", "doctor", "probe", "repair", "leases", "metrics", "gc"];

test("--version and --help, for the tool and each command", async () => {
  const node = await bareNode();
  const { version } = JSON.parse(readFileSync(`${CHECKOUT}/package.json`, "utf8"));
  expect(tool(node, "--version")).toMatchObject({ status: 0, stdout: `${version}\n` });
  for (const command of COMMANDS) {
    expect(node.must([TOOL, "--help"])).toContain(command);
    expect(node.must([TOOL, command, "--help"])).toMatch(/--bin-dir[^]*--conf-dir[^]*--json/);
  }
  expect(tool(node)).toMatchObject({ status: 2, stdout: "", stderr: expect.stringContaining("Commands:") });
});

test.for([
  ["doctr", "Did you mean doctor?"],
  ["doctor --dry-run", "unknown option"],
  ["doctor extra", "too many arguments"],
  ["doctor --cluster-cidr 10.244.0.0", "is not a CIDR"],
  ["probe --target 10.96.0.1", "is not HOST:PORT"],
  ["probe --target fd00::1:443", "is not HOST:PORT"],
  ["probe --target 10.96.0.1:https", "is not HOST:PORT"],
  ["probe --target 10.96.0.1:0", "use 1 to 65535"],
  ["probe --target 10.96.0.1:443,10.96.0.1:65536", "use 1 to 65535"],
  ["probe --target service.invalid:443", "names are not looked up"],
  ["probe --target 127.0.0.1:80", "the probe's own pod"],
  ["doctor --root=", "needs a path"],
  ["leases --root /opt/nowhere", "is not a directory"],
  ["gc --root /", "unknown option"],
  ["metrics --listen 127.0.0.1:9742 --output /run/a.prom", "cannot go with"],
  ["metrics --output /run/nowhere/a.prom", "needs the directory /run/nowhere"],
  ["metrics --output /run", "needs a regular file"],
  ["gc --conf-dir=", "need a path"],
  ["install --subnet 10.244.1.0/24", "both --subnet and --network"],
  ["install --mtu 1400", "both --subnet and --network"],
  ["install --subnet 10.9.1.0/24 --network 10.244.0.0/16", "is not inside"],
  ["install --subnet 10.244.1.0/31 --network 10.244.0.0/16", "no room"],
  ["install --subnet 10.244.1.0/24,10.244.2.0/24 --network 10.244.0.0/16", "at most one"],
  ["install --subnet 10.244.1.0/24 --network 10.244.0.0/16,fd00::/56", "no --subnet of its family"],
  ["install --subnet fd00::/64 --network fd00::/56 --mtu 1000", "from 1280"],
  ["install --subnet 10.244.1.0/24 --network 10.244.0.0/16 --no-config", "cannot go with"],
])("wrong usage exits 2 and changes nothing: %s", async ([line, phrase]) => {
  const node = await bareNode();
  const before = everything(node);
  const args = line.split(" ");
  expect(tool(node, ...args)).toMatchObject({ status: 2, stdout: "", stderr: expect.stringContaining(phrase) });
  expect(toolJson(node, ...args)).toMatchObject({ status: 2, error: expect.stringContaining(phrase) });
  expect(everything(node)).toBe(before);
});

test.for([
  "doctor",
  "leases",
  "metrics",
  "gc --dry-run",
  "repair --dry-run",
  "install --dry-run --all-names",
  "uninstall --dry-run",
])("%s changes nothing, on a new node or a used one", async (line) => {
  const node = await stockNode();
  const expectUntouched = () => {
    const before = everything(node);
    expect(tool(node, ...line.split(" ")).status).toBe(0);
    expect(everything(node)).toBe(before);
  };
  expectUntouched();
  node.vanish(addPods(node, 2)[0]);
  node.remove("/var/lib/cni/networks/cbr0/lock", "/var/lib/cni/networks/.flannelette/cbr0/index");
  node.sh("iptables-legacy -P FORWARD ACCEPT; rm -f /run/xtables.lock");
  expectUntouched();
});

test("names with control characters are shown as escapes", async () => {
  const node = await stockNode();
  const name = "a\u001b[2Jb\u009bc\u202ed\ne";
  node.add(node.pod(), STOCK_CONFIG, { args: `IgnoreUnknown=1;K8S_POD_NAMESPACE=n;K8S_POD_NAME=${name}` });
  node.write(`${CONF_DIR}/05-${name}.conf`, "{");
  for (const args of [["leases"], ["doctor"], ["leases", "--json"], ["doctor", "--json"], [`--${name}`]]) {
    const { stdout, stderr } = tool(node, ...args);
    expect(stdout + stderr).toContain("a\\u001b[2Jb\\u009bc\\u202ed");
    expect((stdout + stderr).replaceAll("\n", "")).not.toMatch(/[\p{Cc}\p{Cf}]/u);
  }
  expect(toolJson(node, "leases").leases[0].pod).toBe(name);
});

test("colour appears only on a terminal, and not with NO_COLOR or --json", async () => {
  const node = await bareNode();
  const onTerminal = (args: string, env = {}) => node.run(["script", "-qc", `${TOOL} ${args}`, "/dev/null"], { env });
  expect(onTerminal("doctor").stdout).toContain("\u001b[31mproblem");
  for (const { stdout } of [
    onTerminal("doctor", { NO_COLOR: "1" }),
    onTerminal("doctor --json"),
    tool(node, "doctor"),
  ]) {
    expect(stdout).toContain("no-config");
    expect(stdout).not.toContain("\u001b");
  }
});

test("docs/troubleshooting.md lists every finding and no other, and docs/tool.md every option", async () => {
  const node = await bareNode();
  const page = (name: string) => readFileSync(`${CHECKOUT}/docs/${name}.md`, "utf8");
  const source = readFileSync(`${CHECKOUT}/src/node/findings/ids.ts`, "utf8");
  const ids = [...source.matchAll(/\| "([a-z-]+)"/g)].map((match) => match[1]);
  const options = COMMANDS.flatMap((command) => node.must([TOOL, command, "--help"]).match(/--[a-z-]+/g) ?? []);
  expect(ids.length).toBeGreaterThan(70);
  // Each item of the page's lists begins with its ids.
  const heads = page("troubleshooting").match(/^- `[^:]*`:/gm) ?? [];
  expect(heads.flatMap((head) => head.match(/(?<=`)[a-z-]+(?=`)/g) ?? []).sort()).toEqual(ids.sort());
  for (const option of tool(node, "status", "--help").stdout.match(/(?<=^ +)--[a-z-]+/gm) ?? []) {
    expect(page("tool") + page("edge")).toContain(`\`${option}`);
  }
  for (const option of options) expect(page("tool")).toContain(`\`${option}`);
});
