// The URL of a server to talk to.
import { type Address, parseAddress } from "../ip/address.ts";
import { parseDecimal } from "../ip/digits.ts";
import { isPort } from "../ip/protocol.ts";

export interface ServerUrl {
  readonly usesTls: boolean;
  /** A DNS name, or an IP address without brackets. */
  readonly host: string;
  /** Undefined if the host is a name. */
  readonly address: Address | undefined;
  readonly port: number;
  /** The value of the Host header. */
  readonly authority: string;
  /** What goes before the path of each request. It is empty, or starts with a slash and does not end in one. */
  readonly basePath: string;
  readonly text: string;
}

const FORM = "write it as https://HOST:PORT";

function parseUrl(text: string): URL {
  try {
    return new URL(text);
  } catch {
    throw new Error(`it is not a URL; ${FORM}`);
  }
}

/** A URL without a scheme gets `defaultScheme`. An error never repeats the text, which may hold a password. */
export function parseServerUrl(text: string, defaultScheme: string): ServerUrl {
  if (text.includes("@")) throw new Error("it holds a user or a password; give credentials by their own options");
  const url = parseUrl(text.includes("://") ? text : `${defaultScheme}://${text}`);
  const usesTls = url.protocol === "https:";
  if (!usesTls && url.protocol !== "http:") throw new Error(`its scheme is neither https nor http; ${FORM}`);
  const host = url.hostname.startsWith("[") ? url.hostname.slice(1, -1) : url.hostname;
  const portText = url.host.slice(url.hostname.length + 1);
  const port = portText === "" ? (usesTls ? 443 : 80) : parseDecimal(portText);
  if (!isPort(port)) throw new Error(`its port is not from 1 to 65535; ${FORM}`);
  const basePath = url.pathname.endsWith("/") ? url.pathname.slice(0, -1) : url.pathname;
  const whole = `${url.protocol}//${url.host}${basePath}`;
  return { usesTls, host, address: parseAddress(host), port, authority: url.host, basePath, text: whole };
}
