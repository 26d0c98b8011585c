// An operator upgrades, or goes back to an earlier release, with pods running.
import { describe, expect } from "vitest";
import { expectFootprint } from "../faults/support/footprint.ts";
import { addressesOf, DUAL_STACK, flannelConfig, OUR_PLUGINS, test } from "../support/index.ts";
import { releasedPlugins, RELEASES } from "./support/released.ts";

describe.for(Object.entries(RELEASES))("release %s and this build", ([, commit]) => {
  test.for([{}, { ipMasq: true, macspoofchk: true }, { ipMasq: true, ipMasqBackend: "iptables" }])(
    "take turns, and check, delete and reclaim each other's pods, with %j",
    (delegate, { node }) => {
      node.writeSubnetEnv(DUAL_STACK);
      const config = flannelConfig(delegate, { cniVersion: "1.1.0" });
      const builds = [releasedPlugins(commit), OUR_PLUGINS].map((from) => ({ from, tools: true }));
      const author = (number: number) => builds[number % 2];
      const other = (number: number) => author(number + 1);

      const pods = node.pods(8);
      const results = pods.map((pod, number) => node.add(pod, config, author(number)));
      expect(new Set(results.flatMap(addressesOf)).size).toBe(2 * pods.length);
      pods.forEach((pod, number) => node.check(pod, config, results[number], other(number)));

      pods.forEach((pod, number) => {
        // The first pair is deleted while it runs, the second after it has vanished, and the rest are reclaimed.
        if (number >= 2) node.vanish(pod);
        if (number < 4) node.del(pod, config, other(number));
        else node.succeeds("GC", undefined, config, other(number));
      });
      expectFootprint(node, [], "at the end");
    },
  );
});
