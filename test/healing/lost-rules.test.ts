// Other programs flush the ruleset, and load older ones.
import { expect } from "vitest";
import { recordedSteps, RECORDING } from "../faults/support/injection.ts";
import { pausing } from "../faults/support/pause.ts";
import { sampled } from "../support/effort.ts";
import {
  addressesOf,
  DUAL_STACK,
  expectNothingLeft,
  flannelConfig,
  flushFirewall,
  iptablesNat,
  keeping,
  LEASES,
  nftObjects,
  nftRuleset,
  saveFirewall,
  test,
} from "../support/index.ts";
import { changeVeth, CONFIG, MASQUERADING, useSubnet } from "./support.ts";

test.for([
  { name: "the first ADD after a flush", isCold: true },
  { name: "a warm ADD", isCold: false },
])("a flush in the middle of $name neither fails it nor changes its backend", async ({ isCold }, { node }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const config = flannelConfig({ ipMasq: true, macspoofchk: true });
  const [older, pod] = node.pods(2);
  const flush = () => node.must(["nft", "flush ruleset"]);
  const olderResult = node.add(older, config);
  if (isCold) flush();
  node.add(pod, config, RECORDING);
  const requests = recordedSteps(node).filter((step) => step.call === "sendto");

  let restored = 0;
  for (const step of sampled(requests, 2)) {
    const when = `flushed after request ${step.ordinal}`;
    // Without a flush, this pair leaves the tables whole.
    node.del(pod, config);
    node.add(pod, config);
    node.del(pod, config);
    if (isCold) flush();
    const { reply, overlapped } = await pausing(
      node,
      step,
      (options) => node.cniAsync("ADD", pod, config, options),
      flush,
    );
    expect(reply.error?.text, when).toBeUndefined();
    expect(iptablesNat(node), when).toEqual([]);
    // A flush after the pod's last element is like one after the ADD.
    if (!overlapped || !nftRuleset(node).includes("pods-")) continue;
    node.check(pod, config, reply.json);
    node.check(older, config, olderResult);
    restored++;
  }
  expect(restored).toBeGreaterThan(4);
});

test.for([
  ["nft", "nft list ruleset >/run/saved", "(echo flush ruleset; cat /run/saved) | nft -f -"],
  ["nft -j", "nft -j list ruleset >/run/saved", "nft flush ruleset; nft -j -f /run/saved"],
  [
    "nft, table by table",
    "nft list table ip flannelette >/run/saved",
    "nft delete table ip flannelette; nft -f /run/saved",
  ],
  ["nft, with no flush", "nft list ruleset >/run/saved", "nft -f /run/saved"],
])("after an older ruleset is loaded with %s, the next ADD brings it up to date", ([, save, load], { node }) => {
  useSubnet(node, 29);
  const [staying, leaving, replaced, newer, plain, next] = node.pods(6);
  const add = (pod, args = "") => node.add(pod, MASQUERADING, { args });
  const [first, second, third] = [staying, leaving, replaced].map((pod) => add(pod));
  node.sh(save);
  for (const pod of [leaving, replaced]) node.del(pod, MASQUERADING);
  const newerResult = add(newer, `IP=${addressesOf(third)[0]}`);
  node.add(plain, CONFIG, { args: `IP=${addressesOf(second)[0]}` });
  node.sh(load);

  const nextResult = add(next);
  node.check(staying, MASQUERADING, first);
  node.check(newer, MASQUERADING, newerResult);
  const elements = nftObjects(node, "set").flatMap((set) => set.elem.map(({ elem }) => elem.val));
  expect(elements.sort()).toEqual([first, newerResult, nextResult].flatMap(addressesOf).sort());
  expect(nftObjects(node, "rule")).toHaveLength(1);
});

test("restoring the tables keeps the element of a pod whose alias someone has changed", ({ node, pod }) => {
  const [address] = addressesOf(node.add(pod, MASQUERADING));
  changeVeth(node, pod, "alias mine");
  node.sh("nft list ruleset >/run/saved; nft flush ruleset; nft -f /run/saved");
  node.add(node.pod(), MASQUERADING);
  expect(nftRuleset(node)).toContain(`${address} `);
});

test("GC removes a reloaded jump of an unlisted pod, although nothing says who has its address now", ({ node }) => {
  node.useFirewall("iptables-nft");
  const { upstream } = useSubnet(node, 30);
  const [gone, heir] = node.pods(2);
  node.add(gone, MASQUERADING);
  const load = saveFirewall(node, "iptables-nft");
  node.del(gone, MASQUERADING);
  upstream(heir);
  node.remove(LEASES);
  load();
  node.succeeds("GC", undefined, keeping(MASQUERADING, [heir]));
  expect(iptablesNat(node)).toEqual([]);
});

test.for([
  ["our own table", "iptables-nft", undefined],
  ["our own table", "iptables-legacy", undefined],
  ["our own table, by its config,", "iptables-nft", "nftables"],
  ["iptables-nft", "nftables", "iptables"],
] as const)(
  "a pod masqueraded through %s is restored after a flush by an ADD that goes to %s",
  ([, later, ipMasqBackend], { node }) => {
    node.writeSubnetEnv(DUAL_STACK);
    const [older, newer] = node.pods(2);
    const config = flannelConfig({ ipMasq: true, ipMasqBackend });
    const result = node.add(older, config);
    flushFirewall(node);
    node.useFirewall(later);
    expect(node.cni("ADD", newer, MASQUERADING)).toMatchObject({ status: 0, stderr: "" });
    node.check(older, config, result);
    node.del(older, config);
    expectNothingLeft(node, older);
  },
);
