// The certificates and the key of a TLS client. Files are read for each connection, so that renewed ones are taken up.
import { readBytes, readBytesIfPresent } from "../sys/files.ts";
import { environment } from "../sys/outside-text.ts";

const MAX_PEM_BYTES = 4 * 1024 * 1024;

/** Where distributions keep the public authorities: Debian and Alpine, Red Hat, and SUSE. */
const SYSTEM_BUNDLES: readonly string[] = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
];

/** Certificates or a key in PEM: either `text` itself, or else the file at `path`. Both are empty for none. */
export interface PemSource {
  readonly path: string;
  readonly text: string;
}

export interface TlsSettings {
  /** With none, the system's authorities are trusted. */
  readonly authority: PemSource;
  readonly certificate: PemSource;
  readonly key: PemSource;
  /** The name to expect in the server's certificate, or empty for the host of the URL. */
  readonly serverName: string;
}

export function pemFile(path: string): PemSource {
  return { path, text: "" };
}

export function isGiven(source: PemSource): boolean {
  return source.path !== "" || source.text !== "";
}

export function readPem(source: PemSource): Buffer {
  return source.text === "" ? readBytes(source.path, MAX_PEM_BYTES) : Buffer.from(source.text);
}

export function readAuthorities(source: PemSource): Buffer {
  if (isGiven(source)) return readPem(source);
  const chosen = environment("SSL_CERT_FILE");
  if (chosen !== "") return readBytes(chosen, MAX_PEM_BYTES);
  for (const path of SYSTEM_BUNDLES) {
    const bundle = readBytesIfPresent(path, MAX_PEM_BYTES);
    if (bundle !== undefined) return bundle;
  }
  throw new Error("no certificate authority is given, and this system has none");
}
