// Pods with very many ports, nodes with very many pods, and a /run that is full. The slowest cases run only in the soak.
import { describe, expect } from "vitest";
import { IS_SOAK } from "../support/effort.ts";
import {
  answer,
  expectAnswers,
  expectError,
  FIREWALLS,
  hostPortRules,
  hostPortState,
  portmapConfig,
  tcp,
  test,
} from "../support/index.ts";
import { attach, BRIDGE, BRIDGE_V4, GATEWAY } from "./support.ts";

/** The limit is on the plugin's own memory, and the programs of iptables-legacy inherit it. */
const WITHIN_128_MIB = { wrapper: ["/usr/bin/prlimit", `--data=${128 << 20}`] };

const run = (protocol: string, first: number, count: number, shift = 0, step = 1) =>
  Array.from({ length: count }, (_, n) => ({
    hostPort: first + n * step,
    containerPort: first + n * step + shift,
    protocol,
  }));

describe.for(FIREWALLS)("with %s", (backend) => {
  test("coturn's range works in both protocols, however the runtime orders it", async ({ node, pod }) => {
    node.useFirewall(backend);
    const mappings = run("tcp", 49152, 16384).flatMap((mapping) => [{ ...mapping, protocol: "udp" }, mapping]);
    const chain = attach(node, pod, [tcp(3478), ...mappings.reverse()], WITHIN_128_MIB);
    expect(hostPortRules(node).length).toBeLessThan(30);
    await Promise.all([answer(pod, "low", 49152, 49152), answer(pod, "high", 65535, 65535), answer(pod, "one")]);
    expectAnswers(node, {
      [`tcp ${GATEWAY} 49152`]: "low",
      [`udp ${GATEWAY} 65535 from 4000`]: "high",
      "udp fd00:10:244:1::1 49152": "low",
      "tcp 127.0.0.1 65535": "high",
      [`tcp ${GATEWAY} 3478`]: "one",
      [`tcp ${GATEWAY} 49151`]: "refused",
    });
    chain.check(WITHIN_128_MIB);
    chain.del(WITHIN_128_MIB);
    expectAnswers(node, { [`udp ${GATEWAY} 65535 from 4000`]: "refused" });
    expect(hostPortState(node)).toEqual([]);
  });

  test.runIf(IS_SOAK)("a small ADD beside four large ranges restores them all within 128 MiB", async ({ node }) => {
    node.useFirewall(backend);
    const ranges = [
      run("tcp", 1000, 16000),
      run("udp", 1000, 16000),
      run("tcp", 20000, 16000, 1),
      run("udp", 20000, 16000, 1),
    ];
    const pods = node.pods(4);
    const chains = ranges.map((range, position) => attach(node, pods[position], range, WITHIN_128_MIB, {}, BRIDGE_V4));
    node.sh("rm /run/flannelette/portmap/.ledger-*");
    expect(attach(node, node.pod(), [tcp(1)], WITHIN_128_MIB, {}, BRIDGE_V4).stderr).toBe("");
    node.sh("nft flush ruleset; iptables-legacy -t nat -F");
    expect(attach(node, node.pod(), [tcp(2)], WITHIN_128_MIB, {}, BRIDGE_V4).stderr).toBe("");
    await answer(pods[2], "shifted", 36000);
    expectAnswers(node, { [`tcp ${GATEWAY} 35999`]: "shifted" });
    for (const chain of chains) chain.del(WITHIN_128_MIB);
  });

  test.runIf(IS_SOAK || backend !== "iptables-legacy")(
    "160 pods with a /32 each get their host ports",
    ({ node, pod }) => {
      node.useFirewall(backend);
      const result = (n: number) => ({ cniVersion: "1.0.0", ips: [{ address: `10.50.0.${n}/32` }] });
      for (let n = 1; n <= 160; n++) node.add({ id: `pod${n}`, netns: pod.netns }, portmapConfig([tcp(n)], result(n)));
      expect(hostPortRules(node).filter((line) => /10\.50\.0\.\d+:80/.test(line))).toHaveLength(160);
    },
  );

  test.for(["size=4k", "nr_inodes=1", "ro"])(
    "ports come and go while /run/flannelette has %s",
    async (option, { node, pod }) => {
      node.useFirewall(backend);
      node.sh(`mkdir /run/flannelette; mount -t tmpfs -o ${option} full /run/flannelette`);
      node.run(["sh", "-c", "cat /dev/zero >/run/flannelette/filler"]);
      const chain = attach(node, pod, [tcp(8080)]);
      expect(chain.stderr).toContain("will not be restored");
      await answer(pod, "pod");
      expectAnswers(node, { [`tcp ${GATEWAY} 8080`]: "pod" });
      chain.check();
      chain.del();
      expect(hostPortState(node)).toEqual([]);
    },
  );
});

test.runIf(IS_SOAK)(
  "20,000 ports that form no run are published within 128 MiB, and one more is refused and can be deleted",
  async ({ node, pod }) => {
    const config = portmapConfig(run("tcp", 2, 20001, 0, 2), node.add(pod, BRIDGE));
    expectError(node.fails("ADD", pod, config), 7, "too many port mappings: 20001", "at most 20000");
    node.del(pod, config);
    config.runtimeConfig.portMappings!.pop();
    node.add(pod, config, WITHIN_128_MIB);
    await answer(pod, "pod", 40000);
    expectAnswers(node, { [`tcp ${GATEWAY} 40000`]: "pod", [`tcp ${GATEWAY} 39999`]: "refused" });
    node.succeeds("CHECK", pod, config, WITHIN_128_MIB);
    node.del(pod, config, WITHIN_128_MIB);
    expect(hostPortState(node)).toEqual([]);
  },
);
