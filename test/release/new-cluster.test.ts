// Our own manifest and chart, without a cluster. test/cluster/new-cluster.test.ts runs them.
import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { expect, test } from "vitest";
import { toolPath } from "../../scripts/tools/index.ts";
import { CHECKOUT } from "../support/index.ts";
import { byKind, kubectl, objectsIn } from "./manifests.ts";
import { succeed } from "./support.ts";

const CHART = join(CHECKOUT, "deploy/chart");
const PLACEHOLDER = "--set=image=flannelette";

const helm = (...args: string[]) => succeed([toolPath("helm"), ...args]).stdout;

function chart(...values: string[]) {
  return byKind(objectsIn(helm("template", "flannelette", CHART, "--namespace=kube-flannel", PLACEHOLDER, ...values)));
}

function manifest(components: string[]) {
  using overlay = mkdtempDisposableSync(join(tmpdir(), "flannelette-overlay-"));
  const fromOverlay = (directory: string) => relative(overlay.path, join(CHECKOUT, "deploy/manifest", directory));
  const kustomization = { resources: [fromOverlay(".")], components: components.map(fromOverlay) };
  writeFileSync(join(overlay.path, "kustomization.yaml"), JSON.stringify(kustomization));
  return byKind(objectsIn(kubectl(["kustomize", overlay.path])));
}

test.for([
  { components: [], values: [] },
  { components: ["network-policy"], values: ["--set=netpol.enabled=true"] },
])("the manifest with the components $components is the chart with $values", ({ components, values }) => {
  const expected = { ...chart(...values), Namespace: expect.anything() };
  delete expected.DaemonSet.spec.template.metadata.annotations["checksum/config"];

  expect(manifest(components)).toEqual(expected);
});

test("no container is privileged, or has a capability that it does not need", () => {
  const { initContainers, containers } = chart().DaemonSet.spec.template.spec;
  const contexts = [...initContainers, ...containers].map(({ securityContext }) => securityContext);
  expect(contexts.map(({ privileged, capabilities }) => ({ privileged, ...capabilities }))).toEqual([
    { drop: ["ALL"], add: ["DAC_OVERRIDE", "FOWNER"] },
    { drop: ["ALL"], add: ["NET_ADMIN", "NET_RAW", "DAC_OVERRIDE"] },
  ]);
});

test("the chart's values reach net-conf.json, and a change of them replaces the pods", () => {
  const { ConfigMap, DaemonSet } = chart("--set=podCidr=,podCidrv6=fd00::/56,backend.Port=4789,enableNFTables=true");

  expect(JSON.parse(ConfigMap.data["net-conf.json"])).toEqual({
    EnableIPv4: false,
    EnableIPv6: true,
    IPv6Network: "fd00::/56",
    EnableNFTables: true,
    Backend: { Type: "vxlan", Port: 4789, DirectRouting: true },
  });
  expect(DaemonSet.spec.template.metadata).not.toEqual(chart().DaemonSet.spec.template.metadata);
});

test("the chart passes Helm's lint, and asks for an image and a network", () => {
  helm("lint", "--strict", CHART, PLACEHOLDER);
  expect(() => helm("template", CHART)).toThrow("name the image");
  expect(() => chart("--set=podCidr=")).toThrow("set podCidr, podCidrv6 or both");
});
