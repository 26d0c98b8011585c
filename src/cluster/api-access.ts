// Where the Kubernetes API is, and who to be there.
import { isGiven, pemFile, type TlsSettings } from "../http/tls-settings.ts";
import { parseServerUrl, type ServerUrl } from "../http/url.ts";
import { environment } from "../sys/outside-text.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";
export const SERVICE_ACCOUNT_AUTHORITY = `${SERVICE_ACCOUNT}/ca.crt`;

export interface Credentials {
  readonly tls: TlsSettings;
  readonly token: string;
  /** A file whose token wins over `token`. It is read for each request, since tokens are rotated. */
  readonly tokenFile: string;
}

export interface ApiAccess {
  readonly server: string;
  readonly credentials: Credentials;
}

function trusting(authorityFile: string): TlsSettings {
  return { authority: pemFile(authorityFile), certificate: pemFile(""), key: pemFile(""), serverName: "" };
}

export function anonymousAccess(server: string): ApiAccess {
  return { server, credentials: { tls: trusting(""), token: "", tokenFile: "" } };
}

/** Describes what a pod is given. The server is empty outside a pod, and under KubeEdge. */
export function inClusterAccess(): ApiAccess {
  const host = environment("KUBERNETES_SERVICE_HOST");
  const port = environment("KUBERNETES_SERVICE_PORT");
  const server = host === "" || port === "" ? "" : `https://${host.includes(":") ? `[${host}]` : host}:${port}`;
  const tls = trusting(SERVICE_ACCOUNT_AUTHORITY);
  return { server, credentials: { tls, token: "", tokenFile: `${SERVICE_ACCOUNT}/token` } };
}

/** `source` names the URL in an error. */
export function parseApiUrl(text: string, defaultScheme: string, source: string): ServerUrl {
  try {
    return parseServerUrl(text, defaultScheme);
  } catch (error) {
    if (error instanceof Error) throw new Error(`${source} cannot be used: ${error.message}`);
    throw error;
  }
}

/** As in Kubernetes' own clients, a URL without a scheme means TLS only if a certificate is given. */
export function serverUrlOf({ server, credentials }: ApiAccess): ServerUrl {
  const hasCertificates = isGiven(credentials.tls.authority) || isGiven(credentials.tls.certificate);
  return parseApiUrl(server, hasCertificates ? "https" : "http", "the API server's URL");
}
