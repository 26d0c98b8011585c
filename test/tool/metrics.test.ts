// flannelette metrics, judged by promtool and by a real Prometheus.
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { VERSION } from "../../src/version.ts";
import { waitUntil } from "../../testbed/wait.ts";
import { publish, tcp, udp } from "../support/host-ports.ts";
import { CHECKOUT, IPV4, type TestNode } from "../support/index.ts";
import { clusterWithPods } from "./fixes.ts";
import { addPods, bareNode, conflist, CONFLIST, everything, stockNode, tool, TOOL, toolJson } from "./support.ts";

const PORT = 9742;
const ALERTS = `${CHECKOUT}/deploy/metrics/alerts.yaml`;
const GET = "GET /metrics HTTP/1.1\r\nHost: node\r\n\r\n";
const OK = "HTTP/1.1 200 OK";

/** Each series with its value, once promtool has accepted the text. */
function seriesIn(node: TestNode, text: string) {
  node.must(["promtool", "check", "metrics"], { input: text });
  const samples = text.split("\n").filter((line) => line !== "" && !line.startsWith("#"));
  return Object.fromEntries(samples.map((line) => [line.replace(/ \S+$/, ""), Number(line.split(" ").at(-1))]));
}

const metricsOf = (node: TestNode) => seriesIn(node, node.must([TOOL, "metrics"]));
const fetchFrom = (node: TestNode, url: string) => node.run(["busybox", "wget", "-q", "-O", "-", url]).stdout;

async function startServer(node: TestNode, address = `127.0.0.1:${PORT}`, wrapper: string[] = []) {
  const server = node.start([...wrapper, TOOL, "metrics", "--listen", address]);
  expect(String(await once(server.stderr, "data"))).toContain("serving /metrics");
  return server;
}

function send(node: TestNode, request: string | Buffer, count = 1) {
  const scraper = [process.execPath, `${import.meta.dirname}/scraper.ts`, `${PORT}`, `${count}`];
  return JSON.parse(node.must(scraper, { input: request, timeoutMs: 280_000 }));
}

/** In bytes. VmRSS is the memory now, and VmHWM its peak. */
function memoryOf(pid: number, field: string) {
  return 1024 * Number(readFileSync(`/proc/${pid}/status`, "utf8").match(`${field}:\\s*(\\d+)`)![1]);
}

test("ranges, leases, host ports, peers, findings and the version, and no pod's name", async () => {
  const { one, pods } = await clusterWithPods({ dualStack: true }, 3);
  publish(one, one.pod("web"), [tcp(8080, "172.30.0.1"), udp(53, "172.30.0.1")]);
  one.vanish(pods[0]);
  one.ip("link set cni0 down");
  const v4 = 'network="cbr0",range="10.244.1.1-10.244.1.254"';
  const series = metricsOf(one);
  expect(series).toMatchObject({
    [`flannelette_build_info{version="${VERSION}"}`]: 1,
    [`flannelette_range_capacity{${v4}}`]: 253,
    [`flannelette_leases{${v4},state="live"}`]: 3,
    [`flannelette_leases{${v4},state="dead"}`]: 1,
    [`flannelette_leases{${v4},state="unknown"}`]: 0,
    'flannelette_range_capacity{network="cbr0",range="fd00:10:244:1::1-fd00:10:244:1:ffff:ffff:ffff:ffff"}': 2 ** 64,
    'flannelette_host_ports{network="cbr0"}': 2,
    'flannelette_peers{network="cbr0",family="ipv4"}': 1,
    'flannelette_peers{network="cbr0",family="ipv6"}': 1,
    'flannelette_findings{id="bridge-down",severity="problem"}': 1,
    'flannelette_findings{id="dead-leases",severity="warning"}': 1,
    flannelette_problems: toolJson(one, "doctor").problems,
  });
  expect(Object.keys(series).filter((name) => !name.startsWith("flannelette_") || /shop|pod\d|web/.test(name))).toEqual(
    [],
  );
  expect(toolJson(one, "metrics").metrics.map(({ value }) => value)).toEqual(Object.values(series));
});

test("a node without a config still has metrics, and a network's name cannot forge any", async () => {
  expect(metricsOf(await bareNode())).toMatchObject({ 'flannelette_findings{id="no-config",severity="problem"}': 1 });
  const node = await stockNode();
  node.write(CONFLIST, conflist({}, {}, { name: 'a"} 1\nevil{b="\\' }));
  const names = Object.keys(metricsOf(node));
  expect(names).toContain('flannelette_findings{id="config-invalid",severity="problem"}');
  expect(names.filter((name) => !name.startsWith("flannelette_"))).toEqual([]);
});

test("--output replaces the file by a rename, for anyone to read, and through a link too", async () => {
  const node = await stockNode();
  const write = (file: string) => node.sh(`umask 077; ${TOOL} metrics --output ${file}`);
  node.sh("mkdir /run/text; ln -s /run/text/node.prom /run/link.prom");
  expect(write("/run/text/node.prom")).toBe("");
  node.sh("ln /run/text/node.prom /run/being-read");
  const before = node.read("/run/being-read");
  addPods(node, 1);
  write("/run/link.prom");
  expect(node.read("/run/being-read")).toBe(before);
  expect(node.read("/run/text/node.prom")).toBe(tool(node, "metrics").stdout);
  expect(node.sh("stat -c '%n %a' /run/text/* /run/link.prom")).toBe("/run/text/node.prom 644\n/run/link.prom 777\n");
  expect(node.list("/run/text")).toEqual(["node.prom"]);
});

test("--listen follows the node with only NET_ADMIN, changes nothing, and ends on SIGTERM", async () => {
  const { one } = await clusterWithPods();
  const before = everything(one);
  const server = await startServer(one, `[172.30.0.1]:${PORT}`, ["setpriv", "--bounding-set", "-all,+net_admin"]);
  const scrape = () => fetchFrom(one, `http://172.30.0.1:${PORT}/metrics?x=1`);
  expect(scrape()).toBe(tool(one, "metrics").stdout);
  expect(everything(one)).toBe(before);
  one.sh("iptables -I FORWARD -j DROP");
  waitUntil("the break shows", () => scrape().includes('{id="forward-drop",severity="problem"} 1'));
  server.kill("SIGTERM");
  expect(await once(server, "exit")).toEqual([0, null]);
});

test.for([
  ["9742", 2, "is not ADDRESS:PORT"],
  ["node.invalid:9742", 2, "names are not looked up"],
  ["127.0.0.1:70000", 2, "use 1 to 65535"],
  ["192.0.2.77:9742", 1, "an address of this host"],
  ["127.0.0.1:9742", 1, "a free port"],
] as const)("--listen %s exits with %i", async ([address, status, phrase]) => {
  const node = await stockNode();
  await startServer(node, `:${PORT}`);
  expect(tool(node, "metrics", "--listen", address)).toMatchObject({ status, stderr: expect.stringContaining(phrase) });
});

test("other requests are refused, and neither large nor silent ones keep a scrape out", async () => {
  const node = await stockNode();
  const { pid } = await startServer(node);
  const reply = (request: string | Buffer) => Object.keys(send(node, request))[0];
  expect(reply(GET.replace("/metrics", "/"))).toContain("404");
  expect(reply(GET.replace("GET", "DELETE"))).toContain("405");
  expect(reply(GET.replace("GET", "HEAD"))).toBe(OK);
  const large = "a".repeat(40_000_000);
  for (const request of [
    "\0\r\n\r\n",
    Buffer.from(GET.replace("metrics", "\xff\xc3"), "latin1"),
    GET.replace("node", large),
    GET.replace("GET", "POST").replace("\r\n\r\n", `\r\nContent-Length: ${large.length}\r\n\r\n${large}`),
  ]) {
    expect(reply(request)).not.toBe(OK);
  }
  send(node, GET.repeat(500_000));

  const descriptors = () => readdirSync(`/proc/${pid}/fd`).length;
  const idle = descriptors();
  const holder = `trap "" PIPE; for i in $(seq 300); do exec {fd}<>/dev/tcp/127.0.0.1/${PORT}; printf "GET /%060000d" 0 >&$fd; done; echo; exec sleep 999`;
  await once(node.start(["bash", "-c", holder]).stdout, "data");
  expect(reply(GET)).toBe(OK);
  expect(descriptors()).toBeLessThanOrEqual(idle + 128);
  waitUntil("the unfinished requests are dropped", () => descriptors() <= idle, 120_000);
  expect(memoryOf(pid, "VmHWM")).toBeLessThan(30e6);
});

test("the server's memory is flat over 10,000 scrapes", async ({ annotate }) => {
  const node = await stockNode();
  addPods(node, 5);
  const { pid } = await startServer(node);
  send(node, GET, 500);
  const early = memoryOf(pid, "VmRSS");
  expect(send(node, GET, 10_000)).toEqual({ [OK]: 10_000 });
  await annotate(`${early} bytes before, ${memoryOf(pid, "VmRSS")} after`);
  expect(memoryOf(pid, "VmRSS") - early).toBeLessThan(300e3);
  expect(memoryOf(pid, "VmHWM")).toBeLessThan(30e6);
});

test("the alert rules pass promtool's check and their tests", async () => {
  const node = await bareNode();
  expect(node.must(["promtool", "check", "rules", "--lint-fatal", ALERTS])).toMatch(/SUCCESS: \d+ rules found/);
  expect(node.must(["promtool", "test", "rules", `${import.meta.dirname}/alerts.promtool.yaml`])).toContain("SUCCESS");
});

test("a real Prometheus scrapes a full node, and both alerts rise", async () => {
  const node = await stockNode({ subnet: { ...IPV4, FLANNEL_SUBNET: "10.244.1.1/29" } });
  addPods(node, 5);
  await startServer(node);
  const config = {
    global: { scrape_interval: "2s", evaluation_interval: "1s" },
    rule_files: [ALERTS],
    scrape_configs: [{ job_name: "flannelette", static_configs: [{ targets: [`127.0.0.1:${PORT}`] }] }],
  };
  node.write("/run/prometheus.yaml", JSON.stringify(config));
  const options = ["--config.file=/run/prometheus.yaml", "--storage.tsdb.path=/run/tsdb", "--log.level=error"];
  node.start(["prometheus", ...options, "--web.listen-address=127.0.0.1:9090"]);
  const query = (expression: string) =>
    JSON.parse(fetchFrom(node, `http://127.0.0.1:9090/api/v1/query?query=${expression}`) || "{}").data?.result ?? [];

  waitUntil("both alerts are pending", () => query("ALERTS").length === 2, 200_000);
  expect(query("ALERTS").map(({ metric }) => metric)).toEqual(
    expect.arrayContaining([
      expect.objectContaining({ alertname: "FlanneletteProblem", id: "range-full" }),
      expect.objectContaining({ alertname: "FlanneletteRangeNearlyFull", range: "10.244.1.1-10.244.1.6" }),
    ]),
  );
  expect(query("sum(flannelette_leases)")[0].value[1]).toBe("5");
});
