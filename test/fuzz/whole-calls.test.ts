// Damaged input to the whole plugin, on two nodes: one with the sanitizer build, and one with the Node build.
import { join } from "node:path";
import { expect, test } from "vitest";
import { footprint } from "../faults/support/footprint.ts";
import { effort, SEED } from "../support/effort.ts";
import { Random } from "../support/random.ts";
import { CHECKOUT, links, openNode, SUBNET_FILE, type Pod, type TestNode } from "../support/index.ts";
import { mutateBytes, mutateConfig } from "./support/mutation.ts";
import { CONFIGS, SUBNET_ENVS } from "./support/text-corpus.ts";

const CASES = effort(50, 1000);
/** Mutated names and subnets leave bridges and addresses that would soon be in every ADD's way. */
const CASES_PER_NODE = 25;

const VARIABLES = {
  CNI_ARGS: "IgnoreUnknown=1;K8S_POD_NAMESPACE=default;K8S_POD_NAME=web;IP=10.244.1.9;MAC=02:00:00:00:00:09",
  CNI_IFNAME: "eth0",
  CNI_CONTAINERID: "0123abcd",
};

function damagedCall(random: Random) {
  const part = random.weighted({ config: 6, subnetEnv: 2, variable: 2 });
  const config = random.pick(part === "subnetEnv" ? CONFIGS.slice(0, 2) : CONFIGS);
  const [name, value] = random.pick(Object.entries(VARIABLES));
  return {
    as: config.type,
    config: part === "config" ? mutateConfig(random, config) : Buffer.from(JSON.stringify(config)),
    subnetEnv: part === "subnetEnv" ? mutateBytes(random, random.pick(SUBNET_ENVS)) : SUBNET_ENVS[0],
    env: part === "variable" ? { [name]: mutateBytes(random, value).toString().replaceAll("\0", "") } : {},
  };
}

async function addAndDelete(node: TestNode, pod: Pod, call: ReturnType<typeof damagedCall>, label: string) {
  const options = { as: call.as, env: call.env };
  node.write(SUBNET_FILE, call.subnetEnv);
  const reply = await node.cniAsync("ADD", pod, call.config, options);
  expect(reply.error?.code, `${reply.error?.text} ${label}`).not.toBe(999);
  if (!reply.error) expect((await node.cniAsync("DEL", pod, call.config, options)).error, label).toBeUndefined();
  expect(footprint(node), label).toEqual([]);
  expect(
    links(pod).filter((link) => link.link_netnsid !== undefined),
    label,
  ).toEqual([]);
  return (reply.stdout + reply.stderr).replaceAll(/\b(\w\w:){5}\w\w\b/g, "<MAC>");
}

test(`${CASES} damaged ADDs end alike in both builds, and leave nothing behind (seed ${SEED})`, async () => {
  const random = new Random(SEED);
  let successes = 0;
  for (let done = 0; done < CASES; done += CASES_PER_NODE) {
    using native = await openNode({ binary: join(CHECKOUT, "dist/flannel-sanitize") });
    using onNode = await openNode({ binary: join(CHECKOUT, "dist/flannel-node") });
    const sides = [native, onNode].map((node) => ({ node, pod: node.pod() }));
    for (let number = 0; number < CASES_PER_NODE; number++) {
      const call = damagedCall(random);
      const label = `as ${call.as}: ${call.config} ${JSON.stringify([call.env, call.subnetEnv.toString()])}`;
      const [first, second] = await Promise.all(sides.map(({ node, pod }) => addAndDelete(node, pod, call, label)));
      expect(first, label).toBe(second);
      if (!first.includes('"code"')) successes++;
    }
  }
  expect(successes).toBeGreaterThan(CASES / 10);
  expect(successes).toBeLessThan(CASES * 0.9);
});
