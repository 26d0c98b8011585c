// Reading flannel's DaemonSet without a cluster, and running its first init container without a kubelet.
import { expect } from "vitest";
import { toolPath } from "../../scripts/tools/index.ts";
import type { Sandbox } from "../clients/support/sandbox.ts";
import { succeed } from "./support.ts";

export const STOCK_MANIFEST = `${import.meta.dirname}/kube-flannel.yaml`;
export const IMAGE_NAME = "localhost/flannelette";

export function kubectl(args: string[], input?: string) {
  return succeed([toolPath("kubectl"), "--kubeconfig=/dev/null", ...args], { input }).stdout;
}

/** A local change of nothing is kubectl's way to turn YAML into JSON without a cluster. */
export function objectsIn(yaml: string) {
  const asJson = ["patch", "--local", "--filename=-", "--type=merge", "--patch={}", '--output=jsonpath={@}{"\\n"}'];
  const lines = kubectl(asJson, yaml).trim().split("\n");
  return lines.map((line) => JSON.parse(line));
}

/** For objects of which no two have one kind. */
export function byKind(objects) {
  const found = Object.fromEntries(objects.map((object) => [object.kind, object]));
  expect(Object.keys(found)).toHaveLength(objects.length);
  return found;
}

export function podSpecOf(yaml: string) {
  return objectsIn(yaml).find((object) => object.kind === "DaemonSet").spec.template.spec;
}

/** Plays the kubelet's part, and returns the container's log. ctr forbids new privileges by default. */
export function runInitContainer(sandbox: Sandbox, spec) {
  const { name, image, command, args, env = [], volumeMounts, securityContext } = spec.initContainers[0];
  const mounts = volumeMounts.map((mount) => {
    const source = spec.volumes.find((volume) => volume.name === mount.name).hostPath.path;
    return `--mount=type=bind,src=${source},dst=${mount.mountPath},options=rbind:${mount.readOnly ? "ro" : "rw"}`;
  });
  const options = [`--net-host=${spec.hostNetwork}`, `--read-only=${securityContext?.readOnlyRootFilesystem ?? false}`];
  options.push(...env.map((variable) => `--env=${variable.name}=${variable.value}`));
  const outcome = sandbox.run(["ctr", "run", "--rm", ...options, ...mounts, image, name, ...command, ...args]);
  expect(outcome).toMatchObject({ status: 0 });
  return outcome.stdout + outcome.stderr;
}
