// The suites rely on the harness to notice things, so its own eyes are tested here.
import { existsSync } from "node:fs";
import { expect } from "vitest";
import {
  CHECKOUT,
  flannelConfig,
  leftovers,
  newNode,
  portmapConfig,
  scriptedPlugin,
  STOCK_CONFIG,
  tcp,
  test,
} from "./index.ts";

test("a node's files are not the machine's, and the machine's are out of reach", ({ node }) => {
  for (const directory of ["/run", "/var/lib/cni", "/opt/cni/bin", "/etc/cni/net.d"]) {
    const file = `${directory}/only-on-node-${node.pid}`;
    node.write(file, "text");
    expect([node.read(file), existsSync(file)]).toEqual(["text", false]);
  }
  expect(() => node.write("/run/../etc/hosts", "")).toThrow("belongs to the machine");
  expect(node.list("/sys/class/net")).toContain("lo");
});

test.for([
  ["kill -SEGV $$", "crashed with SIGSEGV"],
  ["exit 2", "crashed with status 2"],
  ["exit 1", "failed without a CNI error"],
  ["echo '{} {}'", "other than one JSON value"],
])("a plugin that does `%s` fails the test", ([script, complaint], { node, pod }) => {
  scriptedPlugin(node, "broken", "/opt/broken").on("ADD", script);
  expect(() => node.cni("ADD", pod, { type: "broken" }, { from: "/opt/broken" })).toThrow(complaint);
});

test("a report from the sanitizer build fails the test", async () => {
  const node = await newNode({ binary: `${CHECKOUT}/dist/flannel-sanitize` });
  const wrapper = ["strace", "-o", "/dev/null", "-e", "inject=flock:signal=SEGV:when=1"];
  expect(() => node.cni("ADD", node.pod(), STOCK_CONFIG, { wrapper })).toThrow("AddressSanitizer");
  node.sh("rm /run/sanitizer-report.*");
});

test("every part of an attached pod counts as left over", ({ node, pod }) => {
  node.add(pod, portmapConfig([tcp(8080)], node.add(pod, flannelConfig({ ipMasq: true }))));
  const found = leftovers(node, pod).join("\n");
  for (const part of [
    /cbr0\/10\.244\.1\.2/,
    /file \/var\/lib\/cni\/flannel/,
    /file \/run\/flannelette\/portmap/,
    /rule .*10\.244\.1\.2/,
    /eth0 in the pod/,
    /veth.* on the node/,
  ]) {
    expect(found).toMatch(part);
  }
});
