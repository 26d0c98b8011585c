import { describe, expect, test } from "vitest";
import { bandwidthConfig, BOTH_LIMITS, expectError } from "../support/index.ts";
import { BUILDS, untouchedNode, withValue } from "./support.ts";

const NOT_UNSIGNED = ['"10M"', "true", "[]", "1.5", "-1", "1e6", "1E999", "18446744073709551616", "9".repeat(400)];
const CONFIG = bandwidthConfig(BOTH_LIMITS, { interfaces: [{ name: "veth0" }] });

const BAD_VALUES = Object.entries({
  runtimeConfig: ["[]", "7"],
  "runtimeConfig.bandwidth": ["[]", '"10M"'],
  "runtimeConfig.bandwidth.ingressRate": [...NOT_UNSIGNED, "0", "7"],
  "runtimeConfig.bandwidth.egressBurst": [...NOT_UNSIGNED, "0", "34359738360", "18446744073709551615"],
  egressRate: NOT_UNSIGNED,
  ingressBurst: NOT_UNSIGNED,
  "prevResult.interfaces": ["{}", "[null]"],
});

describe.for(BUILDS)("bandwidth, $build build", ({ binary }) => {
  const shared = untouchedNode(binary);

  test.for(BAD_VALUES)("ADD refuses a bad %s by name, and DEL does not mind", ([path, values]) => {
    const { node, pod } = shared;
    for (const json of values) {
      const config = withValue(CONFIG, path, json);
      expectError(node.fails("ADD", pod, config, { as: "bandwidth" }), 7, path);
      expect(node.cni("DEL", pod, config, { as: "bandwidth" }).error).toBeUndefined();
    }
  });
});
