import { basename } from "node:path";
import { expect } from "vitest";
import type { Pod } from "../../testbed/throwaway-node.ts";
import { SAVE_LEGACY } from "./host-ports.ts";
import type { TestNode } from "./node.ts";
import { filesUnder, links, nftRuleset } from "./state.ts";

const RUN_DIRECTORY = "/run/flannelette";

function mentions(text: string, word: string) {
  return new RegExp(`(?<![0-9a-zA-Z])${word.replaceAll(".", "\\.")}(?![0-9a-zA-Z])`).test(text);
}

/** Everything on the node that still belongs to a pod, on any network or interface, one line for each. */
export function leftovers(node: TestNode, pod: Pod, stateDirectory = "/var/lib/cni"): string[] {
  const files = filesUnder(node, stateDirectory);
  const isLease = (file: string) => /^[0-9a-f]*[.:][0-9a-f.:]+$/.test(basename(file));
  const ownFiles = files.filter(
    (file) => mentions(file, pod.id) || (isLease(file) && mentions(node.read(file), pod.id)),
  );

  // The files in /run have a hash for a name, and name their owner inside.
  const runFiles = filesUnder(node, RUN_DIRECTORY).filter((file) => mentions(`${file} ${node.read(file)}`, pod.id));

  // An address that has gone to another pod since may rightly appear in rules.
  const leased = new Set(files.filter(isLease).map((file) => basename(file)));
  const words = [pod.id, ...(node.addressesGiven.get(pod.id) ?? []).filter((address) => !leased.has(address))];
  const ruleset = nftRuleset(node);
  // nft does not show the comments of iptables-nft's rules.
  const saveNft = ruleset === "" ? "" : "iptables-save; ip6tables-save;";
  const rules = [...ruleset.split("\n"), ...node.sh(`${saveNft} ${SAVE_LEGACY}`).split("\n")];

  // An unmounted namespace leaves a file that cannot be entered.
  const alive = node.exists(pod.netns) && pod.run(["true"]).status === 0;
  const podLinks = alive ? links(pod).filter((link) => link.link_netnsid !== undefined) : [];
  const hostLinks = links(node).filter((link) => mentions(link.ifalias ?? "", pod.id));
  return [
    ...[...ownFiles, ...runFiles].map((file) => `file ${file}`),
    ...rules.filter((rule) => words.some((word) => mentions(rule, word))).map((rule) => `rule ${rule.trim()}`),
    ...podLinks.map((link) => `link ${link.ifname} in the pod`),
    ...hostLinks.map((link) => `link ${link.ifname} on the node`),
  ];
}

/** No lease, record, saved config, link or firewall rule of this pod remains. */
export function expectNothingLeft(node: TestNode, pod: Pod, stateDirectory?: string) {
  expect(leftovers(node, pod, stateDirectory), `what is left of ${pod.name}`).toEqual([]);
}
