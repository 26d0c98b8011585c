// The Node objects of the benchmark.
import type { ApiRequest } from "./cluster.ts";

export const NODES = "/api/v1/nodes";

/** It holds both the real nodes' subnets and the crowd's. */
export const NETWORK = "10.128.0.0/9";

/** Every kubelet sets this annotation. Upstream's flanneld panics on a Node that has none. */
const KUBELETS = { "volumes.kubernetes.io/controller-managed-attach-detach": "true" };

/** Creates a Node of about 10 kB, most of it the names of images, as on a real node. */
export function createNode(name: string, address: string, subnet: string, annotations: object = {}): ApiRequest {
  const images = Array.from({ length: 45 }, (_, image) => ({
    names: [`registry.test/team/image-${image}@sha256:${"5e".repeat(32)}`, `registry.test/team/image-${image}:${name}`],
    sizeBytes: 123_456_789,
  }));
  const labels = Object.fromEntries(Array.from({ length: 12 }, (_, label) => [`example.test/label-${label}`, "yes"]));
  const body = {
    metadata: { name, labels, annotations: { ...KUBELETS, ...annotations } },
    spec: { podCIDR: subnet, podCIDRs: [subnet] },
    status: { addresses: [{ type: "InternalIP", address }], images },
  };
  return { method: "POST", path: NODES, body };
}

/** Creates a Node that is announced, but has no daemon behind it. */
export function createCrowdNode(number: number): ApiRequest {
  const [high, low] = [number >> 8, number & 0xff];
  const address = `172.20.${high}.${low}`;
  const mac = `02:00:00:00:${[high, low].map((byte) => byte.toString(16).padStart(2, "0")).join(":")}`;
  return createNode(`crowd-${number}`, address, `10.${128 + high}.${low}.0/24`, {
    "flannel.alpha.coreos.com/kube-subnet-manager": "true",
    "flannel.alpha.coreos.com/backend-type": "vxlan",
    "flannel.alpha.coreos.com/backend-data": JSON.stringify({ VNI: 1, VtepMAC: mac }),
    "flannel.alpha.coreos.com/public-ip": address,
  });
}

/** Changes a Node's status as its kubelet does. */
export function heartbeat(name: string, number: number): ApiRequest {
  const lastHeartbeatTime = new Date(Date.UTC(2025, 0, 1, 0, 0, number)).toISOString();
  const conditions = [{ type: "Ready", status: "True", lastHeartbeatTime }];
  return { method: "PATCH", path: `${NODES}/${name}/status`, body: { status: { conditions } } };
}
