// An ifb lives on the host, so it does not end with its pod's namespace. Whatever frees a dead pod's address removes it.
import { describe, expect } from "vitest";
import { UPSTREAM } from "../differential/support/upstream.ts";
import {
  CHECKOUT,
  expectReachable,
  flannelConfig,
  ifbName,
  ifbNames,
  keeping,
  podToShape,
  test,
  type TestNode,
  writeConflist,
} from "../support/index.ts";

describe.for([
  { maker: "our bandwidth", options: {} },
  { maker: "upstream's bandwidth", options: UPSTREAM },
])("the ifb that $maker made for a pod that vanished", ({ options }) => {
  /** The live pod has 10.244.1.2, and the dead ones follow. */
  function withDeadPods(node: TestNode, count: number) {
    const [live, ...dead] = node.pods(1 + count);
    for (const pod of [live, ...dead]) node.add(pod, podToShape(node, undefined, pod).config, options);
    node.vanish(...dead);
    const expectOnlyLiveIfb = () => {
      expect(ifbNames(node)).toEqual([ifbName(live)]);
      expectReachable(live, "10.244.1.1");
    };
    return { live, dead, expectOnlyLiveIfb };
  }

  test("goes when another pod takes its address", ({ node }) => {
    const { expectOnlyLiveIfb } = withDeadPods(node, 1);
    node.add(node.pod(), flannelConfig(), { args: "IP=10.244.1.3" });
    expectOnlyLiveIfb();
  });

  test("goes with flannel's DEL, although the conflist has lost bandwidth", ({ node }) => {
    const { live, dead, expectOnlyLiveIfb } = withDeadPods(node, 1);
    node.del(dead[0], flannelConfig());
    expectOnlyLiveIfb();
    node.del(live, flannelConfig());
    expect(ifbNames(node)).toEqual([]);
  });

  test.for(["a list", "no list"])("goes with flannel's GC, given %s", (given, { node }) => {
    const { live, expectOnlyLiveIfb } = withDeadPods(node, 3);
    const config = flannelConfig({}, { cniVersion: "1.1.0" });
    node.succeeds("GC", undefined, given === "a list" ? keeping(config, [live]) : config);
    expectOnlyLiveIfb();
  });

  test("goes with flannelette gc", ({ node }) => {
    const { expectOnlyLiveIfb } = withDeadPods(node, 2);
    const { cniVersion, name, ...flannel } = flannelConfig();
    const conflist = { name, cniVersion, plugins: [flannel] };
    writeConflist(node, conflist);
    node.must([`${CHECKOUT}/dist/flannelette`, "gc"]);
    expectOnlyLiveIfb();
  });
});
