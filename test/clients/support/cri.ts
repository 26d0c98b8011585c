// As much of the kubelet's side of CRI as pod networking needs: gRPC over HTTP/2, with hand-made protobuf.
// The field numbers are those of k8s.io/cri-api, runtime/v1/api.proto.
import { connect as connectHttp2 } from "node:http2";
import { connect } from "node:net";
import type { TestNode } from "../../support/index.ts";
import { CONTAINERD_SOCKET } from "./containerd.ts";

const VARINT = 0;
const LENGTH_DELIMITED = 2;

function varint(value: number): number[] {
  return value < 0x80 ? [value] : [(value & 0x7f) | 0x80, ...varint(value >>> 7)];
}

/** A number, a string, or a message made of further fields. */
function field(tag: number, value: number | string | Buffer[]): Buffer {
  if (typeof value === "number") return Buffer.from([(tag << 3) | VARINT, ...varint(value)]);
  const bytes = typeof value === "string" ? Buffer.from(value) : Buffer.concat(value);
  return Buffer.from([(tag << 3) | LENGTH_DELIMITED, ...varint(bytes.length), ...bytes]);
}

/** Every string or message with this tag. */
function fieldsOf(message: Buffer, tag: number): Buffer[] {
  let offset = 0;
  const readVarint = (): number => {
    const byte = message.readUInt8(offset++);
    return byte < 0x80 ? byte : byte - 0x80 + 0x80 * readVarint();
  };
  const found: Buffer[] = [];
  while (offset < message.length) {
    const key = readVarint();
    const value = readVarint();
    if ((key & 7) === VARINT) continue;
    if (key >>> 3 === tag) found.push(message.subarray(offset, offset + value));
    offset += value;
  }
  return found;
}

function call(node: TestNode, method: string, ...fields: Buffer[]): Promise<Buffer> {
  const session = connectHttp2("http://localhost", { createConnection: () => connect(node.path(CONTAINERD_SOCKET)) });
  const body = Buffer.concat(fields);
  const frame = Buffer.alloc(5);
  frame.writeUInt32BE(body.length, 1);
  return new Promise<Buffer>((resolve, reject) => {
    const chunks: Buffer[] = [];
    const headers = {};
    session.on("error", reject);
    session
      .request({
        ":method": "POST",
        ":path": `/runtime.v1.RuntimeService/${method}`,
        "content-type": "application/grpc",
        te: "trailers",
      })
      .on("response", (received) => Object.assign(headers, received))
      .on("trailers", (received) => Object.assign(headers, received))
      .on("data", (chunk) => chunks.push(chunk))
      .on("error", reject)
      .on("close", () => {
        if (headers["grpc-status"] === "0") resolve(Buffer.concat(chunks).subarray(frame.length));
        else reject(new Error(`${method}: ${decodeURIComponent(headers["grpc-message"])}`));
      })
      .end(Buffer.concat([frame, body]));
  }).finally(() => session.close());
}

export interface PodSpec {
  name: string;
  /** Forwarded to the pod's port 80. */
  hostPort?: number;
  annotations?: Record<string, string>;
}

/** Starts a pod, whose pause container is the web server, and returns its id. */
export async function runPod(node: TestNode, { name, hostPort, annotations = {} }: PodSpec) {
  const config = [
    field(1, [field(1, name), field(2, `uid-${name}`), field(3, "default")]), // metadata
    field(2, name), // hostname
    ...(hostPort ? [field(5, [field(2, 80), field(3, hostPort)])] : []), // port_mappings
    ...Object.entries(annotations).map(([key, value]) => field(7, [field(1, key), field(2, value)])),
    field(8, []), // linux
  ];
  return String(fieldsOf(await call(node, "RunPodSandbox", field(1, config)), 1)[0]);
}

/** The addresses that the kubelet would publish for the pod, the primary one first. */
export async function podAddresses(node: TestNode, id: string) {
  const [status] = fieldsOf(await call(node, "PodSandboxStatus", field(1, id)), 1);
  const [network] = fieldsOf(status, 5);
  const additional = fieldsOf(network, 2).flatMap((address) => fieldsOf(address, 1));
  return [...fieldsOf(network, 1), ...additional].map(String);
}

export async function stopPod(node: TestNode, id: string) {
  await call(node, "StopPodSandbox", field(1, id));
}

export async function removePod(node: TestNode, id: string) {
  await call(node, "RemovePodSandbox", field(1, id));
}
