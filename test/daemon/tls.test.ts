// Which servers the daemon believes, and how it finds them by name.
import { expect, test } from "vitest";
import {
  Authority,
  kubeconfig,
  type LanNode,
  SERVER,
  SERVER_V6,
  startFlanneld,
  startScriptedApi,
  useLan,
} from "./support/index.ts";

const lan = useLan();
const authority = new Authority();
const TOKEN = "hunter2";

function trusting(node: LanNode, server: string, more = {}, user: object = { token: TOKEN }) {
  return kubeconfig(node, { cluster: { server, "certificate-authority-data": btoa(authority.cert), ...more }, user });
}

test.for([
  ["another authority's", () => new Authority().issue(), "not correctly signed by the trusted CA"],
  ["an expired", () => authority.issue({ days: -1 }), "validity has expired"],
  ["another address's", () => authority.issue({ names: "IP:172.30.0.253,DNS:api.test" }), "does not match"],
  ["a common name's", () => authority.issue({ subject: `/CN=${SERVER}`, names: "" }), "no subject alternative name"],
] as const)("%s certificate is refused before the token is sent", async ([, certificate, complaint]) => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node, certificate());
  const daemon = startFlanneld(node, trusting(node, `https://${SERVER}:${api.port}`));
  expect(await daemon.logs("the server's certificate is not accepted", 2)).toContain(complaint);
  await daemon.unready();
  expect(api.calls).toEqual([]);
});

test.for(["TLSv1.2", "TLSv1.3"] as const)(
  "%s works with a client certificate, over few connections",
  async (version) => {
    const node = await lan.addNode();
    const tls = {
      ...authority.issue(),
      ca: authority.cert,
      requestCert: true,
      minVersion: version,
      maxVersion: version,
    };
    const api = await startScriptedApi(node, tls);
    const { cert, key } = authority.issue();
    const user = { "client-certificate-data": btoa(cert), "client-key-data": btoa(key) };
    await startFlanneld(node, trusting(node, `https://[${SERVER_V6}]:${api.port}`, {}, user)).ready();
    const [get, list] = [await api.call("get"), await api.call("list")];
    expect(list.request.socket).toBe(get.request.socket);
  },
);

test("a certificate's files are read anew for each connection", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node, authority.issue());
  const cluster = { server: `https://${SERVER}:${api.port}`, "certificate-authority": "/run/ca.crt" };
  const daemon = startFlanneld(node, kubeconfig(node, { cluster }));
  await daemon.logs("open /run/ca.crt: no such file");
  node.write("/run/ca.crt", "no certificate");
  await daemon.logs("read the certificate authority in /run/ca.crt: X509");
  node.write("/run/ca.crt", new Authority().cert + authority.cert.replaceAll("\n", "\r\n"));
  await daemon.ready();
});

test("a URL alone is checked against the system's authorities, and a token never goes over plain HTTP", async () => {
  const [secure, plain] = [await lan.addNode(), await lan.addNode()];
  const secureApi = await startScriptedApi(secure, authority.issue());
  secure.write("/run/bundle.crt", authority.cert);
  const launch = {
    args: [`--kube-api-url=https://${SERVER}:${secureApi.port}`],
    env: { SSL_CERT_FILE: "/run/bundle.crt" },
  };
  await startFlanneld(secure, secureApi.store, launch).ready();

  const plainApi = await startScriptedApi(plain);
  await startFlanneld(plain, trusting(plain, `http://${SERVER}:${plainApi.port}`)).ready();
  expect(plainApi.calls.filter((call) => call.request.headers.authorization)).toEqual([]);
});

test("a name's addresses are tried in turn, and the name is what the certificate must have", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node, authority.issue({ names: "DNS:api.test" }));
  node.writeEtc("hosts", `${node.address} api.test\n${SERVER} api.test other.test\n`);
  node.writeEtc("host.conf", "multi on\n");
  const works = async (host: string, more = {}) => {
    const daemon = startFlanneld(node, trusting(node, `https://${host}:${api.port}`, more));
    await daemon.ready();
    await daemon.stop();
  };
  await works("api.test");
  await works(SERVER, { "tls-server-name": "api.test" });
  expect(api.calls[0].request.headers).toMatchObject({
    host: `api.test:${api.port}`,
    authorization: `Bearer ${TOKEN}`,
  });
  await startFlanneld(node, trusting(node, `https://other.test:${api.port}`)).logs("does not match");
});

test("a DNS server that never answers stalls nothing, and one that answers is believed", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node, authority.issue());
  // It stays silent until it reads a line. Then it gives the switch's address for every A record, and no other record.
  const dns = `
    const socket = require("dgram").createSocket("udp4").bind(53, "127.0.0.1", () => console.log("bound"));
    process.stdin.once("data", () => socket.on("message", (query, { port, address }) => {
      const isA = query.readUInt16BE(query.length - 4) === 1;
      const record = isA ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, ${SERVER.split(".")}] : [];
      const answer = Buffer.concat([query, Buffer.from(record)]);
      answer.writeUInt16BE(0x8180, 2);
      answer.writeUInt16BE(isA ? 1 : 0, 6);
      socket.send(answer, port, address);
    }));`;
  const server = node.start([process.execPath, "-e", dns]);
  await new Promise((resolve) => server.stdout.once("data", resolve));
  node.writeEtc("resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n");
  const daemon = startFlanneld(node, trusting(node, `https://api.test:${api.port}`), {
    env: { FLANNELETTE_TIMEOUT_MS: "1000" },
  });
  await daemon.logs("look up api.test: it did not end within 0.5 s");
  await daemon.unready();
  server.stdin.write("\n");
  await daemon.ready();
});
