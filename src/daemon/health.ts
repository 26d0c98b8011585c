// Tells the kubelet and systemd how the daemon is, in upstream's words, and serves the metrics to Prometheus.
import { libc } from "#libc";
import { quoted } from "../cni/messages.ts";
import { type Answer, HttpServer } from "../http/server.ts";
import { parseAddress, unspecifiedAddress } from "../ip/address.ts";
import { checked, EAFNOSUPPORT, SystemError } from "../sys/errno.ts";
import type { EventLoop } from "../sys/event-loop.ts";
import { File } from "../sys/file.ts";
import { environment } from "../sys/outside-text.ts";
import { logWarning } from "./log.ts";

// sys/socket.h
const AF_UNIX = 1;
const SOCK_DGRAM = 2;
const MSG_DONTWAIT = 0x40;

export interface HealthSource {
  readonly isReady: () => boolean;
  readonly metrics: () => string;
}

function answerTo(path: string, source: HealthSource): Answer {
  if (path === "/metrics") return { status: "200 OK", body: source.metrics() };
  if (path === "/healthz") return { status: "200 OK", body: "flanneld is running" };
  if (path !== "/readyz") return { status: "404 Not Found", body: "404 page not found\n" };
  if (source.isReady()) return { status: "200 OK", body: "flanneld is ready" };
  return { status: "503 Service Unavailable", body: "flanneld is not ready yet" };
}

function listen(loop: EventLoop, host: string, port: number, source: HealthSource): HttpServer {
  const handler = (path: string): Answer => answerTo(path, source);
  const address = host === "" ? unspecifiedAddress(4) : parseAddress(host === "localhost" ? "127.0.0.1" : host);
  if (address === undefined) throw new Error(`--healthz-ip is ${quoted(host)}: give an IP address`);
  if (!address.isUnspecified()) return new HttpServer(loop, address, port, handler);
  // In Go, 0.0.0.0 means both families. The kubelet of an IPv6 node relies on that.
  try {
    return new HttpServer(loop, unspecifiedAddress(6), port, handler);
  } catch (error) {
    if (!(error instanceof SystemError && error.errno === EAFNOSUPPORT)) throw error;
  }
  return new HttpServer(loop, unspecifiedAddress(4), port, handler);
}

/** Serves /healthz, /readyz and /metrics from now on. Throws if it cannot listen. */
export function serveHealth(loop: EventLoop, host: string, port: number, source: HealthSource): void {
  try {
    listen(loop, host, port, source);
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
    throw new Error(`${error.message}; give --healthz-ip and --healthz-port an address of this host and a free port`);
  }
}

/** Sends sd_notify's READY=1, if systemd has asked for it. */
export function notifySystemd(): void {
  const path = environment("NOTIFY_SOCKET");
  if (path === "") return;
  // A struct sockaddr_un. An "@" stands for the NUL that starts an abstract name.
  const address = Buffer.concat([Buffer.alloc(2), Buffer.from(path.startsWith("@") ? `\0${path.slice(1)}` : path)]);
  address.writeUInt16LE(AF_UNIX, 0);
  try {
    using socket = new File(checked(libc.socket(AF_UNIX, SOCK_DGRAM, 0), "open a socket"), path);
    checked(libc.sendto(socket.fd, Buffer.from("READY=1"), MSG_DONTWAIT, address), "send to NOTIFY_SOCKET");
  } catch (error) {
    if (error instanceof Error) logWarning(`cannot tell systemd that flanneld is ready: ${error.message}`);
  }
}
