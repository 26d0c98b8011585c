// The fallbacks for kernels that lack a feature, on a kernel that is made to deny having it.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeAll, describe, expect } from "vitest";
import { chooseIptables } from "../differential/support/upstream.ts";
import { changesState, recordedSteps, RECORDING, strace } from "../faults/support/injection.ts";
import {
  addressesOf,
  answer,
  DUAL_STACK,
  expectAnswers,
  expectError,
  expectNothingLeft,
  flannelConfig,
  hostPortState,
  hostVeths,
  iptablesNat,
  LEASES,
  newNode,
  nftRuleset,
  outside,
  OUTSIDE,
  portmapConfig,
  serve,
  sourceSeen,
  tcp,
  test,
  UPLINK,
  waitUntil,
  type CallOptions,
  type Pod,
  type TestNode,
} from "../support/index.ts";
import { AUTHORS, CONFIG, expectKept, expectTakenBack, MASQUERADING, moveIntoGuest, useSubnet } from "./support.ts";

describe("before Linux 4.20, where a dump can neither be filtered nor look into another namespace,", () => {
  const OLD = { wrapper: ["strace", "-o", "/run/trace", "--inject=setsockopt:error=ENOPROTOOPT"] };

  test("a dual-stack pod is added, checked and deleted", ({ node, pod }) => {
    node.writeSubnetEnv(DUAL_STACK);
    node.ip("link add other type bridge", "address add 192.0.2.1/24 dev other");
    const result = node.add(pod, MASQUERADING, OLD);
    expect(node.read("/run/trace")).toMatch(/NETLINK_GET_STRICT_CHK.*INJECTED/);
    node.check(pod, MASQUERADING, result, OLD);
    node.del(pod, MASQUERADING, OLD);
    expectNothingLeft(node, pod);
  });

  describe.for(AUTHORS)("of the pods from %s", (author) => {
    test("the dead one gives way, and not its neighbours", ({ node }) => {
      const pods = node.pods(5);
      const given = pods.map((pod) => useSubnet(node, 29)[author](pod));
      node.vanish(pods[2]);
      expect(addressesOf(node.add(node.pod(), CONFIG, OLD))).toEqual([given[2]]);
      expectError(node.fails("ADD", node.pod(), CONFIG, OLD), 11, "no IP addresses available");
    });

    test("a guest keeps its lease", ({ node, pod }) => {
      useSubnet(node, 30)[author](pod);
      moveIntoGuest(pod);
      expectKept(node, CONFIG, OLD);
      node.vanish(pod);
      expectTakenBack(node, CONFIG, OLD);
    });

    test.for(["a mount", "a process"])(
      "one whose namespace %s holds is found after a wipe",
      (holder, { node, pod }) => {
        useSubnet(node, 30)[author](pod);
        if (holder === "a process") {
          pod.start(["sleep", "600"]);
          waitUntil("it runs in the pod", () => node.sh('ip netns pids "$1"', pod.name).trim() !== "");
          node.ip(`netns del ${pod.name}`);
        }
        node.remove(LEASES);
        expectKept(node, CONFIG, OLD);
      },
    );

    test("one whose namespace is mounted where we do not look keeps its lease", ({ node, pod }) => {
      useSubnet(node, 30)[author](pod);
      node.sh('touch /run/hidden; mount -n --bind "$1" /run/hidden', pod.netns);
      node.ip(`netns del ${pod.name}`);
      expectKept(node, CONFIG, OLD);
      expect(hostVeths(node)).toHaveLength(1);
    });
  });
});

test("before Linux 6.2, which does not echo a new link, the veth is looked up", ({ node }) => {
  const [first, second] = node.pods(2);
  const strace = (...more: string[]) => ({ wrapper: ["strace", "-o", "/run/trace", ...more] });
  const sends = () => node.read("/run/trace").match(/^sendto.*/gm) ?? [];
  node.add(node.pod(), CONFIG);
  node.add(first, CONFIG, strace());
  const usual = sends();

  // The header's length, type and flags, but for NLM_F_ECHO.
  const position = usual.findIndex((line) => line.includes("NLM_F_ECHO"));
  const header = Buffer.of(0, 0, 0, 0, 16, 0, 0x05, 0x06);
  header.writeUInt32LE(Number(/nlmsg_len=(\d+)/.exec(usual[position])?.[1]));
  const poke = `--inject=sendto:poke_enter=@arg2=${header.toString("hex")}:when=${position + 1}`;
  const result = node.add(second, CONFIG, strace(poke));
  expect(sends()[position + 1]).toContain(result.interfaces[1].name);

  node.check(second, CONFIG, result);
  node.del(second, CONFIG);
  expect(hostVeths(node)).toHaveLength(2);
});

describe("on a kernel without nftables", () => {
  let launcher: string;
  beforeAll(() => {
    const directory = mkdtempSync(join(tmpdir(), "flannelette-"));
    launcher = join(directory, "without-nftables");
    execFileSync("gcc", ["-Wall", "-Werror", "-o", launcher, join(import.meta.dirname, "without-nftables.c")]);
    return () => rmSync(directory, { recursive: true });
  });

  const withLegacyIptables = (node: TestNode) => ({
    wrapper: [launcher],
    env: { PATH: chooseIptables(node, "legacy") },
  });
  const legacyRules = (node: TestNode) => node.sh("iptables-legacy-save -t nat; ip6tables-legacy-save -t nat");

  test("masquerade goes through iptables, and DEL removes it without the namespace", async ({ node, pod }) => {
    node.writeSubnetEnv(DUAL_STACK);
    const options = withLegacyIptables(node);
    await serve(outside(node));
    const result = node.add(pod, MASQUERADING, options);
    expect(nftRuleset(node)).toBe("");
    expect([sourceSeen(pod, OUTSIDE.v4), sourceSeen(pod, OUTSIDE.v6)]).toEqual([UPLINK.v4, UPLINK.v6]);
    node.check(pod, MASQUERADING, result, options);

    node.del(pod, MASQUERADING, { ...options, netns: "" });
    expect(legacyRules(node)).not.toContain("CNI-");
    expectNothingLeft(node, pod);
  });

  test("a dead pod is taken back with its rules", ({ node, pod }) => {
    useSubnet(node, 30);
    const options = withLegacyIptables(node);
    node.add(pod, MASQUERADING, options);
    expect(legacyRules(node)).toContain(pod.id);
    node.vanish(pod);
    expectTakenBack(node, MASQUERADING, options);
    expect(legacyRules(node)).not.toContain(pod.id);
  });

  test("host ports go through iptables, and need it", async ({ node, pod }) => {
    const config = portmapConfig([tcp(8080)], node.add(pod, CONFIG));
    expectError(node.fails("ADD", pod, config, { wrapper: [launcher] }), 5, "the kernel needs nf_tables");
    expect(hostPortState(node)).toEqual([]);
    const options = withLegacyIptables(node);
    expect(node.cni("ADD", pod, config, options)).toMatchObject({ status: 0, stderr: "" });
    await answer(pod, "a");
    expectAnswers(node, { "tcp 127.0.0.1 8080": "a" });
    expect(nftRuleset(node)).toBe("");
    node.succeeds("CHECK", pod, config, options);
    node.del(pod, config, options);
    expect(legacyRules(node)).not.toContain("CNI-DN-");
  });

  test("a pod that needs no rules needs no iptables either", ({ node, pod }) => {
    const options = { wrapper: [launcher] };
    node.add(pod, CONFIG, options);
    node.vanish(pod);
    node.del(pod, CONFIG, options);
    expectNothingLeft(node, pod);
  });

  test.for([
    [{ ipMasq: true, ipMasqBackend: "nftables" }, 5, "nftables"],
    [{ macspoofchk: true }, 5, "nftables"],
    [{ ipMasq: true }, 5, "put iptables-legacy on the runtime's PATH"],
  ] as const)("%j cannot be served, and the ADD is undone", ([delegate, code, cause], { node, pod }) => {
    expectError(node.fails("ADD", pod, flannelConfig(delegate), { wrapper: [launcher] }), code, cause);
    expectNothingLeft(node, pod);
  });
});

describe("on a kernel that has nftables, but not the modules of iptables,", () => {
  /** How often the plugin plans an edit afresh before it concludes that ENOENT is about a module. */
  const ATTEMPTS = 6;

  /**
   * Such a kernel answers ENOENT to each batch that has a match of iptables in it. strace can only count, so two
   * rehearsals find the first of these batches, and the distance to the next. `prepare` returns the config for the ADD.
   */
  async function addWithoutModules(prepare: (node: TestNode, pod: Pod) => Record<string, unknown>) {
    const add = async (options: CallOptions) => {
      const node = await newNode({ firewall: "iptables-nft" });
      const pod = node.pod();
      const config = prepare(node, pod);
      return { node, pod, config, reply: node.cni("ADD", pod, config, options) };
    };
    const refusing = (when: string) => ({
      wrapper: strace(["socket", "sendto"], "-e", `inject=sendto:error=ENOENT:when=${when}`),
    });
    const batchesOf = ({ node }: { node: TestNode }) =>
      recordedSteps(node)
        .filter((step) => step.isFirewalls && changesState(step))
        .map((step) => step.ordinal);
    const [first] = batchesOf(await add(RECORDING));
    const distance = batchesOf(await add(refusing(`${first}`)))[1] - first;
    return add(refusing(`${first}..${first + (ATTEMPTS - 1) * distance}+${distance}`));
  }

  test("masquerade goes into our own table", async () => {
    const { node, pod, config, reply } = await addWithoutModules(() => MASQUERADING);
    expect(reply).toMatchObject({ status: 0, stderr: "" });
    await serve(outside(node));
    expect(sourceSeen(pod, OUTSIDE.v4)).toBe(UPLINK.v4);
    expect(iptablesNat(node)).toEqual([]);
    node.check(pod, config, reply.json);
    node.del(pod, config);
    expectNothingLeft(node, pod);
  });

  test("host ports and their guard go into our own table", async () => {
    const { node, pod, config, reply } = await addWithoutModules((on, one) =>
      portmapConfig([tcp(8080)], on.add(one, CONFIG)),
    );
    expect(reply).toMatchObject({ status: 0, stderr: "" });
    await answer(pod, "a");
    expectAnswers(node, { "tcp 127.0.0.1 8080": "a" });
    expect(node.sh("nft list tables")).toBe("table ip flannelette\n");
    expect(nftRuleset(node)).toContain("ip daddr 127.0.0.0/8 drop");
    node.succeeds("CHECK", pod, config);
    node.del(pod, config);
    expect(hostPortState(node)).toEqual([]);
  });

  test("a config that asks for iptables fails with the modules' names", async () => {
    const { node, pod, reply } = await addWithoutModules(() =>
      flannelConfig({ ipMasq: true, ipMasqBackend: "iptables" }),
    );
    expectError(reply.error, 5, "nft_compat and xt_nat");
    expectNothingLeft(node, pod);
  });
});
